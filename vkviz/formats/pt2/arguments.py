"""The arguments of a node in a .pt2."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from vkviz.formats.aten import AtenName
from vkviz.formats.pt2 import schema
from vkviz.formats.pt2.archive import scalar_type
from vkviz.formats.pt2.schema import untag
from vkviz.formats.pt2.sizes import hinted, is_dense
from vkviz_runtime.tensor import DType

BY_NAME = 2
_PLAIN_ARGUMENTS = {"as_int", "as_ints", "as_bool", "as_bools", "as_string"}


class _Unreadable(NamedTuple):
    """An argument of a kind that no operator here takes."""

    kind: str


def value_of(tagged: schema.Tagged, known: Mapping[str, Any]) -> Any:
    """`known` holds the tensors and sizes so far, by name."""
    tag, content = untag(tagged)
    match tag:
        case "as_tensor":
            return known[content["name"]]
        case "as_name":
            return known[content]
        case "as_tensors":
            return [known[each["name"]] for each in content]
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            return value_of(content, known)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
            return [value_of(each, known) for each in content]
        case "as_float":
            return float(content)  # the infinities are strings
        case "as_floats":
            return list(map(float, content))
        case "as_scalar_type":
            element = scalar_type(content)  # a quantiser may name one that no tensor has
            return element if isinstance(element, DType) else None
        case "as_nested_tensors":
            return [value_of({"as_tensors": each}, known) for each in content]
        case "as_graph":
            return msgspec.convert(content["graph"], schema.Body)
        case "as_none" | "as_device" | "as_layout" | "as_memory_format":
            return None
    return content if tag in _PLAIN_ARGUMENTS else _Unreadable(tag.removeprefix("as_"))


def names_in(tagged: schema.Tagged) -> list[str]:
    tag, content = untag(tagged)
    if tag in ("as_tensor", "as_tensors"):
        return [each["name"] for each in (content if tag == "as_tensors" else [content])]
    if tag in ("as_optional_tensor", "as_optional_tensors"):
        return [name for each in (content if isinstance(content, list) else [content]) for name in names_in(each)]
    if tag.startswith("as_sym_"):
        return [each["as_name"] for each in (content if isinstance(content, list) else [content]) if "as_name" in each]
    return []


def obstacle(
    aten: AtenName, arguments: list[tuple[schema.Argument, Any]], operands: list[schema.TensorMeta | None]
) -> str:
    """What keeps a known overload from running, and only this format can show."""
    for parameter, (argument, value) in zip(aten.parameters or (), arguments, strict=False):
        if isinstance(value, _Unreadable):
            return f"its argument {argument.name} is of the kind {value.kind}, which vkviz does not read"
        if argument.kind != BY_NAME and argument.name != parameter:
            return f"its argument {argument.name} stands where vkviz knows {parameter}"
    source = operands[0] if aten.plain == "as_strided" and operands else None
    if source and (not is_dense(source) or hinted(source.storage_offset)):
        return "it reads the storage behind a view"
    return ""
