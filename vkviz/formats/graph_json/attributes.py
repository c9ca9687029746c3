"""Attributes as JSON. An object with the key "ref" or "float" stands for a Ref, or for a number that JSON lacks."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, get_args, get_type_hints

import msgspec
import numpy as np

from vkviz.formats.graph_json.entries import OddFloat, RefEntry
from vkviz.formats.graph_json.text import as_entry
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Ref
from vkviz_runtime.limits import MAX_ATTRIBUTE_NESTING
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.control import CONTROL
from vkviz_runtime.tensor import DType


def check_names(kind: str, attributes: Mapping[str, Any]) -> None:
    if not (declared := REGISTRY.get(kind) or CONTROL.get(kind)):
        raise unknown_name("operator", kind, [*REGISTRY, *CONTROL])
    for name in attributes:
        if name not in declared.__match_args__:
            raise unknown_name(f"attribute of {kind}", name, declared.__match_args__)


def read_attributes(kind: str | None, written: Mapping[str, Any]) -> dict[str, Any]:
    attributes = {name: from_json(value) for name, value in written.items()}
    if kind is not None:
        check_names(kind, attributes)
        for name in _dtype_attributes(kind) if kind in REGISTRY else ():
            if isinstance(attributes.get(name), str):
                attributes[name] = as_entry(attributes[name], DType)
    return attributes


def plain_attributes(kind: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """As they would come back from a file: tuples for lists, and Python's numbers for NumPy's."""
    try:
        return read_attributes(kind, msgspec.to_builtins(to_json(attributes)))
    except TypeError as error:
        raise InputError(f"an attribute of {kind} is not made of numbers, text and lists: {error}") from error


@cache
def _dtype_attributes(kind: str) -> list[str]:
    hints = get_type_hints(REGISTRY[kind])
    return [name for name in REGISTRY[kind].__match_args__ if DType in (hints[name], *get_args(hints[name]))]


def from_json(value: Any, depth: int = 0) -> Any:
    if isinstance(value, OddFloat):
        return float(value.float)
    if not isinstance(value, list | tuple | dict):
        return value
    if depth > MAX_ATTRIBUTE_NESTING:
        raise InputError(f"lists and objects may be nested {MAX_ATTRIBUTE_NESTING} deep, and no deeper")
    if not isinstance(value, dict):
        return tuple(from_json(item, depth + 1) for item in value)
    if "float" in value:
        return from_json(as_entry(value, OddFloat))
    if "ref" in value:
        reference = as_entry(value, RefEntry)
        return Ref(reference.ref, reference.list)
    return {key: from_json(item, depth + 1) for key, item in value.items()}


def to_json(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"float": str(value)}
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Ref):
        return RefEntry(value.value, value.as_list)
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    return to_json(value.tolist() if isinstance(value, np.generic | np.ndarray) else msgspec.to_builtins(value))
