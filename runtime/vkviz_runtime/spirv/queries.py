"""Answer a shader's questions about sizes before it runs.

A tensor's storage is often larger than the tensor: it has room for a resize, or a guard margin. And when only some
work groups run, gl_NumWorkGroups counts only those. So `.length()`, `imageSize`, `textureSize` and gl_NumWorkGroups
become constants.
"""

from collections.abc import Mapping, Sequence
from itertools import count

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.spirv.module import Decoration, Instruction, Module, Op, binary_of
from vkviz_runtime.tensor import Extents, ceil_div

_NUMBER_OF_GROUPS = 24


def with_answers(code: Module, held: Mapping[int, Extents], groups: Extents) -> bytes:
    """`held` is the part of each variable's resource that its tensor uses: texels, or (bytes, 1, 1)."""
    fresh, grid = count(code.header[3]), code.built_in(_NUMBER_OF_GROUPS)
    constants: list[Instruction] = []

    def constant(kind: int, numbers: Sequence[int]) -> int:
        op, words = code.definitions[kind]
        parts = [constant(words[1], [each]) for each in numbers[: words[2]]] if op == Op.VECTOR else numbers[:1]
        constants.append(Instruction(Op.COMPOSITE if op == Op.VECTOR else Op.CONSTANT, (kind, next(fresh), *parts)))
        return constants[-1].words[1]

    def answered(instruction: Instruction) -> Instruction:
        op, words = instruction
        numbers: Sequence[int]
        if op == Op.ARRAY_LENGTH:
            block = code.pointee(words[2])
            step = code.decoration(code.definitions[block].words[1 + words[3]], Decoration.ARRAY_STRIDE) or 1
            start = code.decoration(block, Decoration.OFFSET, words[3]) or 0
            numbers = [max(ceil_div(held[words[2]][0] - start, step), 0)]
        elif op in (Op.IMAGE_SIZE, Op.IMAGE_SIZE_AT_LEVEL):
            numbers, *others = {held[variable] for variable in code.origins(words[2])}
            if others:
                raise RejectedError("one function asks for the sizes of unlike images; ask outside it")
        elif op == Op.LOAD and words[2] == grid:
            numbers = groups
        elif op == Op.LOAD and (access := code.definitions.get(words[2])) and access.words[2:3] == (grid,):
            if access.op != Op.ACCESS:
                return instruction
            return Instruction(
                Op.PICK_COMPONENT, (*words[:2], constant(code.pointee(access.words[2]), groups), access.words[3])
            )
        else:
            return instruction
        return Instruction(Op.COPY, (*words[:2], constant(words[0], numbers)))

    first = next(at for at, each in enumerate(code.instructions) if each.op == Op.FUNCTION)
    functions = [answered(each) for each in code.instructions[first:]]
    header = (*code.header[:3], next(fresh), code.header[4])
    return binary_of(header, [*code.instructions[:first], *constants, *functions])
