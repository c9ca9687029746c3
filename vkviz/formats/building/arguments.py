"""Sort a call's arguments into operands and attributes, by the operator's declaration."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

from vkviz.formats.building.proxy import Proxy
from vkviz_runtime.errors import InputError
from vkviz_runtime.ops import REGISTRY


def sorted_out(kind: str, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Arguments past the operands are attributes in their declared order, as in `x.transpose(0, 1)`."""
    names, declared = operand_names(kind)[0], REGISTRY[kind].__match_args__
    operands, extra = _split(kind, positional)
    is_spread = not any(isinstance(each, bool | list | tuple) for each in extra)
    if len(extra) > 1 and is_spread and declared and takes_list(kind, declared[0]):
        extra = [extra]  # x.reshape(2, 3)
    if len(extra) > len(declared):
        raise InputError(f"{kind} takes {', '.join([*names, *declared])}, and was given {len(positional)} arguments")
    if twice := named.keys() & {*names[: len(operands)], *declared[: len(extra)]}:
        raise InputError(f"{kind} is given {min(twice)} twice")
    for index, name in enumerate(names):
        if name in named:
            operands += [None] * (index - len(operands)) + [named[name]]
    attributes = dict(zip(declared, extra, strict=False)) | {key: named[key] for key in named if key not in names}
    return operands, {
        key: (value,) if takes_list(kind, key) and isinstance(value, int | float) else value
        for key, value in attributes.items()
    }


def _split(kind: str, positional: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    names, takes_more = operand_names(kind)
    count = len(positional) if takes_more else len(names)
    if takes_more and positional and isinstance(positional[0], list | tuple) and not names:
        return list(positional[0]), list(positional[1:])  # cat([a, b], 1)
    if names[-1:] == ["like"] and not any(isinstance(each, Proxy) for each in positional[count - 1 : count]):
        count -= 1  # arange(5), where 5 is no tensor to take the type from
    return list(positional[:count]), list(positional[count:])


@cache
def operand_names(kind: str) -> tuple[list[str], bool]:
    """Of those that have one, and whether any number of others may follow."""
    if arity := getattr(REGISTRY[kind], "arity", 0):
        return list("abc"[:arity]), False
    own = _parameters(kind)
    names = [each.name for each in own if each.kind is not each.VAR_POSITIONAL]
    return names, len(names) < len(own)


@cache
def optional_operands(kind: str) -> frozenset[str]:
    return frozenset(each.name for each in _parameters(kind) if NoneType in get_args(each.annotation))


def fewest_operands(kind: str) -> int:
    """That a node must list, if only as None."""
    defaults = sum(each.default is not each.empty for each in _parameters(kind))
    return len(operand_names(kind)[0]) - defaults


def _parameters(kind: str) -> list[inspect.Parameter]:
    declared = REGISTRY[kind]
    parameters = inspect.signature(getattr(declared, "compose", declared.infer)).parameters
    return [each for name, each in parameters.items() if name not in ("self", "do")]


@cache
def takes_list(kind: str, attribute: str) -> bool:
    hint = get_type_hints(REGISTRY[kind]).get(attribute)
    return any(get_origin(each) is tuple for each in (hint, *get_args(hint)))
