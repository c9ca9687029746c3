"""Answer a shader's questions about sizes before it runs.

A tensor's storage is often larger than the tensor: it has room for a resize. And when only some
work groups run, gl_NumWorkGroups counts only those. So `.length()`, `imageSize`, `textureSize` and gl_NumWorkGroups
become constants.
"""

from collections.abc import Mapping, Sequence
from itertools import count

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.spirv.accesses import usage_of
from vkviz_runtime.spirv.instruction import Instruction
from vkviz_runtime.spirv.module import Module, binary_of
from vkviz_runtime.spirv.reflection import entry_point_of
from vkviz_runtime.tensor import Extents, ceil_div

_IMAGE_SIZES = ("OpImageQuerySize", "OpImageQuerySizeLod")


def with_answers(
    module: Module, sizes: Mapping[int, Extents], groups: Extents, entry_point: str | None = None
) -> bytes:
    """`sizes` has the part of each variable's resource that its tensor uses: texels, or (bytes, 1, 1)."""
    usage = usage_of(module, entry_point_of(module, entry_point)["entry_point"])
    fresh, grid = count(module.header.bound), module.built_in("NumWorkgroups")
    constants: list[Instruction] = []

    def constant(declared: Instruction, numbers: Sequence[int]) -> int:
        if declared.op == "OpTypeVector":
            component = module.definitions[declared["component_type"]]
            parts = [constant(component, [each]) for each in numbers[: declared["component_count"]]]
            constants.append(module.new_instruction("OpConstantComposite", declared["result"], next(fresh), *parts))
        else:
            constants.append(module.new_instruction("OpConstant", declared["result"], next(fresh), numbers[0]))
        return int(constants[-1]["result"])

    def answered(each: Instruction) -> Instruction:
        numbers: Sequence[int]
        if each.op == "OpArrayLength" and each["structure"] in sizes:
            block, member = module.pointee(each["structure"]), each["array_member"]
            stride = module.decorations(block["member_types"][member]).get("ArrayStride") or 1
            start = module.decorations((block["result"], member)).get("Offset", 0)
            numbers = [max(ceil_div(sizes[each["structure"]][0] - start, stride), 0)]
        elif each.op in _IMAGE_SIZES and sizes and (images := usage.variables_of(each["image"])):
            numbers, *others = {sizes[variable] for variable in images}
            if others:
                raise RejectedError("one function asks for the sizes of unlike images; ask outside it")
        elif each.op == "OpLoad" and each["pointer"] == grid:
            numbers = groups
        elif each.op == "OpLoad" and grid and module.definitions[each["pointer"]].operands.get("base") == grid:
            operands = constant(module.pointee(grid), groups), *module.definitions[each["pointer"]]["indexes"]
            return module.new_instruction("OpVectorExtractDynamic", each["result_type"], each["result"], *operands)
        else:
            return each
        answer = constant(module.definitions[each["result_type"]], numbers)
        return module.new_instruction("OpCopyObject", each["result_type"], each["result"], answer)

    bodies = [answered(each) for body in module.functions.values() for each in body]
    declarations = module.instructions[: -len(bodies)]
    return binary_of(module.header._replace(bound=next(fresh)), [*declarations, *constants, *bodies])
