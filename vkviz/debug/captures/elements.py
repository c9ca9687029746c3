"""What a shader takes the elements of each buffer for: by how it declares them, and by what it does with them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from vkviz_runtime.spirv.accesses import reachable
from vkviz_runtime.spirv.constants import Constants
from vkviz_runtime.spirv.instruction import Instruction
from vkviz_runtime.spirv.module import Module, module_of
from vkviz_runtime.tensor import DType

Slot = tuple[int, int]  # a set and a binding

_HALF_PACKING = {58, 62}  # PackHalf2x16 and UnpackHalf2x16 of GLSL.std.450
# For each instruction that only passes bits on, the operands that hold them.
_MOVES = {
    "OpLoad": ("result", "pointer"),
    "OpStore": ("pointer", "object"),
    "OpCopyMemory": ("target", "source"),
    "OpAccessChain": ("result", "base"),
    "OpInBoundsAccessChain": ("result", "base"),
    "OpCompositeExtract": ("result", "composite"),
}
_MIXES = {"OpCompositeConstruct", "OpCompositeInsert", "OpVectorShuffle", "OpCopyObject", "OpCopyLogical", "OpPhi"}
_UNRELATED = {"OpArrayLength", "OpVariable", "OpFunctionParameter", "OpFunction", "OpLine"}
_PARTS = ("component_type", "column_type", "element_type")


class Element(NamedTuple):
    dtype: DType | None  # None for a mixture, such as a block of quantised weights
    item_bytes: int  # of one item of its array: a number, a vector or a struct
    copied_with: frozenset[Slot] = frozenset()  # if the shader only moves its bits, the buffers to and from which


@lru_cache(maxsize=512)
def elements_in(spirv: bytes) -> dict[Slot, Element]:
    """A buffer may be declared several times. It then has a type only if they agree."""
    module = module_of(spirv)
    slots = buffer_slots(module)
    links, uses = _flows(module)
    declared: dict[Slot, list[Element]] = defaultdict(list)
    for variable, slot in slots.items():
        if variable in links or variable in uses:
            alike = reachable([variable], links.__getitem__)  # the ids that hold the same bits
            used_by = {use for one in alike for use in uses.get(one, ())}
            partners = () if used_by else (slots[one] for one in alike & slots.keys() if slots[one] != slot)
            declared[slot].append(Element(*_element(module, variable, used_by), frozenset(partners)))
    return {
        slot: first if all(each.dtype == first.dtype for each in others) else Element(None, 1)
        for slot, (first, *others) in declared.items()
    }


@lru_cache(maxsize=1024)
def reached_slots(spirv: bytes, specialisation: tuple[tuple[int, bytes], ...]) -> set[Slot]:
    """The buffers that are used outside the branches which the specialisation constants rule out."""
    module = module_of(spirv)
    known, slots = Constants(module, dict(specialisation)).values, buffer_slots(module)
    blocks: dict[int, list[Instruction]] = {}  # by label, or by function for what leads to its first block
    for each in chain.from_iterable(module.functions.values()):
        if each.op in ("OpFunction", "OpLabel"):
            block = blocks[each["result"]] = []
        block.append(each)
    starts = {
        function: [each["result"] for each in body if each.op == "OpLabel"][:1]
        for function, body in module.functions.items()
    }

    def following(label: int) -> Iterator[int]:
        yield from starts.get(label, ())
        for each in blocks.get(label, ()):
            if each.op == "OpBranchConditional" and isinstance(condition := known.get(each.ids[0]), np.bool):
                yield each.ids[1 if condition else 2]
            elif each.op.startswith("OpBranch") or each.op in ("OpSwitch", "OpFunctionCall"):
                yield from filter(blocks.__contains__, each.ids)

    entries = (each["entry_point"] for each in module.by_op["OpEntryPoint"])
    labels = reachable(entries, following)
    return {slots[one] for label in labels for each in blocks.get(label, ()) for one in each.ids if one in slots}


def buffer_slots(module: Module) -> dict[int, Slot]:
    return {
        each["result"]: (decorations.get("DescriptorSet", 0), decorations.get("Binding", 0))
        for each in module.by_op["OpVariable"]
        if each["storage_class"] in ("Uniform", "StorageBuffer")
        for decorations in [module.decorations(each["result"])]
    }


def _flows(module: Module) -> tuple[dict[int, set[int]], dict[int, set[str]]]:
    """For each id, those that it passes bits to or takes them from, and all else that makes or uses it."""
    links: dict[int, set[int]] = defaultdict(set)
    uses: dict[int, set[str]] = defaultdict(set)
    for function, body in module.functions.items():
        for each in body:
            if (carriers := _carriers(module, function, each)) is not None:
                for first, *others in carriers:  # a constant that goes to two places does not connect them
                    for other in (one for one in others if not _is_constant(module, one)):
                        links[first].add(other)
                        links[other].add(first)
            elif each.op not in _UNRELATED and (use := _use(module, each)):
                for one in (*each.ids, each.operands.get("result", 0)):
                    uses[one].add(use)
    return links, uses


def _carriers(module: Module, function: int, each: Instruction) -> list[tuple[int, ...]] | None:
    if each.op in _MOVES:
        return [tuple(each[name] for name in _MOVES[each.op])]
    if each.op in _MIXES:
        return [(each["result"], *(each.ids[::2] if each.op == "OpPhi" else each.ids))]
    if each.op == "OpSelect":
        return [(each["result"], *each.ids[1:])]
    if each.op == "OpReturnValue":
        return [(function, *each.ids)]
    if each.op == "OpFunctionCall":
        body = module.functions.get(each["function"], ())
        parameters = [line["result"] for line in body if line.op == "OpFunctionParameter"]
        return [(each["result"], each["function"]), *zip(parameters, each["arguments"], strict=False)]
    return None


def _is_constant(module: Module, one: int) -> bool:
    return module.definitions[one].op.startswith(("OpConstant", "OpSpecConstant", "OpUndef"))


def _use(module: Module, each: Instruction) -> str:
    """Nothing for debug information."""
    if each.op == "OpExtInst":
        if module.definitions[each["set"]]["name"] != "GLSL.std.450":
            return ""
        return DType.FLOAT16 if each.words[4] in _HALF_PACKING else each.op
    if each.op == "OpBitcast":
        sides = {*_scalars(module, module.type_of(each["result"])), *_scalars(module, module.type_of(each.ids[0]))}
        return next((side for side in sides if side and side.is_float), each.op)
    return each.op


def _element(module: Module, variable: int, uses: set[str]) -> tuple[DType | None, int]:
    block = module.pointee(variable)
    if block.op != "OpTypeStruct":  # an array of descriptors
        block = module.definitions[block["element_type"]]
    last = block["member_types"][-1] if block["member_types"] else 0
    item_bytes = module.decorations(last).get("ArrayStride") or 1
    dtype, *others = set(_scalars(module, block)) or {None}
    if dtype and not dtype.is_float and len(uses) == 1 and (only := min(uses)) in DType:
        dtype = DType(only)  # words that only ever hold floats
    return None if others else dtype, item_bytes


def _scalars(module: Module, declared: Instruction) -> Iterator[DType | None]:
    """The types of all numbers in a type. None stands for anything else."""
    seen, waiting = set[int](), [declared]
    while waiting:
        each = waiting.pop()
        if each.op in ("OpTypeInt", "OpTypeFloat") and "floating_point_encoding" not in each.operands:
            kind = "float" if each.op == "OpTypeFloat" else "int" if each["signedness"] else "uint"
            yield DType(name) if (name := f"{kind}{each['width']}") in DType else None
            continue
        parts = [each[name] for name in _PARTS if name in each.operands] or each.operands.get("member_types")
        if not parts:
            yield None
        waiting += [module.definitions[part] for part in set(parts or ()) - seen]
        seen.update(parts or ())
