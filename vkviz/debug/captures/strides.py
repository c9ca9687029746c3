"""Which of a shader's constants multiply an index into each buffer. Such a number is the length of a row."""

from collections import defaultdict
from functools import lru_cache

from vkviz.debug.captures.elements import Slot, buffer_slots
from vkviz_runtime.spirv.accesses import reachable
from vkviz_runtime.spirv.instruction import Instruction
from vkviz_runtime.spirv.module import Module, module_of

_CHAINS = ("OpAccessChain", "OpInBoundsAccessChain")
_KEEPING = {"OpLoad", "OpBitcast", "OpUConvert", "OpSConvert", "OpCopyObject", "OpSelect", "OpSpecConstantOp"}
_ADDING = {"OpIAdd", "OpISub", "OpIMul", "OpUDiv", "OpSDiv", "OpShiftRightLogical", "OpPhi", "OpCompositeExtract"}


@lru_cache(maxsize=512)
def multipliers_in(spirv: bytes) -> dict[Slot, set[str]]:
    """By the names of block members and specialisation constants, as reflection gives them."""
    module = module_of(spirv)
    slots, same = buffer_slots(module), _same_values(module)

    def terms(one: int) -> list[int]:
        each = module.definitions[one]
        return each.ids if each.op in _ADDING else same.get(one, [])

    indices: dict[Slot, set[int]] = defaultdict(set)
    for each in (chain for op in _CHAINS for chain in module.by_op[op]):
        if each["base"] in slots:
            indices[slots[each["base"]]].update(each["indexes"])
    found = {}
    for slot, starts in indices.items():
        parts = (module.definitions[one] for one in reachable(starts, terms))
        factors = {factor for each in parts if each.op == "OpIMul" for factor in each.ids}
        origins = reachable(factors, lambda one: same.get(one, []))
        found[slot] = {name for one in origins if (name := _constant_name(module, module.definitions[one]))}
    return found


def _same_values(module: Module) -> dict[int, list[int]]:
    """For each id, those that it may be a plain copy of."""
    same: dict[int, list[int]] = defaultdict(list)
    for function, body in module.functions.items():
        for each in body:
            if each.op in _KEEPING:
                same[each["result"]] += each.ids
            elif each.op == "OpStore":
                same[each["pointer"]].append(each["object"])
            elif each.op == "OpReturnValue":
                same[function] += each.ids
            elif each.op == "OpFunctionCall":
                same[each["result"]].append(each["function"])
                callee = module.functions.get(each["function"], ())
                parameters = (line["result"] for line in callee if line.op == "OpFunctionParameter")
                for parameter, argument in zip(parameters, each["arguments"], strict=False):
                    same[parameter].append(argument)
    return same


def _constant_name(module: Module, each: Instruction) -> str:
    if each.op == "OpSpecConstant":
        return module.names.get(each["result"], f"constant_{module.decorations(each['result']).get('SpecId')}")
    if each.op not in _CHAINS or len(each["indexes"]) != 1:
        return ""
    block, member = module.pointee(each["base"]), module.definitions[each["indexes"][0]]
    if block.op != "OpTypeStruct" or member.op != "OpConstant":
        return ""
    return module.names.get((block["result"], member["value"]), f"member_{member['value']}")
