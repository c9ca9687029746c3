"""Sort a call's arguments into operands and attributes, by the operator's declaration."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from vkviz_runtime.errors import InputError
from vkviz_runtime.ops import REGISTRY


def sorted_out(kind: str, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Arguments past the operands are attributes in their declared order, as in `x.transpose(0, 1)`."""
    names, takes_more = _operands(kind)
    count = len(positional) if takes_more else len(names)
    operands, extra = list(positional[:count]), positional[count:]
    attributes = {key: value for key, value in named.items() if key not in names}
    for index, name in enumerate(names):
        if name in named:
            if index < len(positional):
                raise InputError(f"{kind} is given {name} twice")
            operands += [None] * (index - len(operands)) + [named[name]]
    declared, lists = REGISTRY[kind].__match_args__, _lists(kind)
    if (
        len(extra) > 1
        and declared
        and declared[0] in lists
        and not any(isinstance(each, bool | list | tuple) for each in extra)
    ):
        extra = [tuple(extra)]  # x.reshape(2, 3)
    if len(extra) > len(declared):
        raise InputError(f"{kind} takes {', '.join([*names, *declared])}, and was given {len(positional)} arguments")
    for name, value in zip(declared, extra, strict=False):
        if name in attributes:
            raise InputError(f"{kind} is given {name} twice")
        attributes[name] = value
    return operands, {
        key: (value,) if key in lists and isinstance(value, int | float) else value for key, value in attributes.items()
    }


def takes_list(kind: str, attribute: str) -> bool:
    return attribute in _lists(kind)


@cache
def _operands(kind: str) -> tuple[list[str], bool]:
    """The names of those that have one, and whether any number may follow."""
    declared = REGISTRY[kind]
    if arity := getattr(declared, "arity", 0):
        return list("abc"[:arity]), False
    parameters = inspect.signature(getattr(declared, "compose", declared.infer)).parameters
    own = [each for name, each in parameters.items() if name not in ("self", "do")]
    names = [each.name for each in own if each.kind is not each.VAR_POSITIONAL]
    return names, len(names) < len(own)


@cache
def _lists(kind: str) -> set[str]:
    hints = get_type_hints(REGISTRY[kind])
    fields = REGISTRY[kind].__match_args__
    return {name for name in fields if any(get_origin(each) is tuple for each in (hints[name], *get_args(hints[name])))}
