"""What a form's fields hold, as text and back."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Input, Ref, Size
from vkviz_runtime.graph.graph import refs_within
from vkviz_runtime.tensor import DType

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_TOKEN = re.compile(r"[\[\]]|[^\s,\[\]]+")
_SIZE = re.compile(r"(?:(\d{1,9})\s*\*\s*)?([^\W\d][\w.]*)(?:\s*([+-]\s*\d{1,9}))?")
_NOUNS = {int: "whole number", float: "number", bool: "true or false", str: "text"}
_DEEPEST = 8


def spelled(value: Any) -> str:
    if isinstance(value, Ref):
        return f"@{value.value}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, dict):
        return json.dumps(value, default=lambda ref: {"ref": ref.value})
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def number(text: str) -> bool | int | float | None:
    """None if it is not one."""
    for read in (int, float):
        with suppress(ValueError):
            found = read(text)
            return found if abs(found) < 2**63 else float(text)
    return _WORDS.get(text.lower())


def items(text: str) -> list[Any]:
    """Numbers, words, `@values` and lists of them, between commas or spaces."""
    open_lists: list[list[Any]] = [[]]
    for token in _TOKEN.findall(text.replace("(", "[").replace(")", "]") if "@" not in text else text):
        if token == "[" and len(open_lists) <= _DEEPEST:
            open_lists[-1].append([])
            open_lists.append(open_lists[-1][-1])
        elif token == "]" and len(open_lists) > 1:
            open_lists.pop()
        elif token in "[]":
            raise InputError("its brackets do not match")
        elif (found := number(token)) is not None or token.lower() in _WORDS:
            open_lists[-1].append(found)
        else:
            open_lists[-1].append(Ref(token[1:]) if token.startswith("@") else token)
    if len(open_lists) > 1:
        raise InputError("its brackets do not match")
    return open_lists[0]


def attribute(text: str, hint: Any) -> Any:
    """A value of the declared type. A list needs no brackets."""
    if hint is str:
        return text
    if get_origin(hint) is dict:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(text, type=dict)
        raise InputError('it takes a JSON object, such as {"dim": 1}')
    typed = items(text)
    takes_list = any(get_origin(each) is tuple for each in _alternatives(hint))
    if len(typed) == 1 and isinstance(typed[0], Ref):
        return typed[0].listed() if takes_list else typed[0]
    for value in [typed[0], typed, [typed]] if len(typed) == 1 else [typed, [typed]]:
        with suppress(msgspec.ValidationError):
            converted = msgspec.convert(_with_zeros(value), hint, strict=False)
            return value if any(refs_within(_as_tuples(value))) else converted
    raise InputError(f"it takes {described(hint)}, unlike {text}")


def _alternatives(hint: Any) -> list[Any]:
    """The types that a hint allows, None apart."""
    return (
        [each for each in get_args(hint) if each is not NoneType] if get_origin(hint) in (Union, UnionType) else [hint]
    )


def choices(hint: Any) -> list[Any]:
    """All its values, if it is a choice."""
    first = _alternatives(hint)[0]
    if get_origin(first) is Literal:
        return list(get_args(first))
    if first is DType:
        return list(DType)
    return list(first) if isinstance(first, type) and issubclass(first, Enum) else []


def described(hint: Any, is_many: bool = False) -> str:
    last = _alternatives(hint)[-1]  # of `int | float`, the wider
    if get_origin(last) is tuple:
        return f"{'lists' if is_many else 'a list'} of {described(get_args(last)[0], True)}"
    if options := choices(last):
        return f"{', '.join(map(str, options[:-1]))} or {options[-1]}"
    noun = _NOUNS.get(last, "JSON object")
    return noun if last in (bool, str) else f"{noun}s" if is_many else f"a {noun}"


def spelled_shape(port: Input) -> str:
    def size(tie: Size) -> str:
        return (tie.dim if tie.scale == 1 else f"{tie.scale}*{tie.dim}") + (f"{tie.offset:+}" if tie.offset else "")

    return ", ".join(size(port.sizes[at]) if at in port.sizes else str(each) for at, each in enumerate(port.spec.shape))


def shape(text: str) -> Sequence[int | Size]:
    """Sizes such as `8`, `seq` and `2*seq+1`."""
    sizes: list[int | Size] = []
    for part in filter(None, map(str.strip, re.split(r"[,×]|(?<=\d)x(?=\d)", text.strip("[]() ")))):
        if part.isdecimal() and len(part) < 20:
            sizes.append(int(part))
        elif (match := _SIZE.fullmatch(part)) and int(match[1] or 1):
            sizes.append(Size(match[2], int(match[1] or 1), int((match[3] or "0").replace(" ", ""))))
        else:
            raise InputError(f"{part} is not a size; write a whole number, or a dim such as seq or 2*seq+1")
    return sizes


def _with_zeros(value: Any) -> Any:
    return list(map(_with_zeros, value)) if isinstance(value, list) else 0 if isinstance(value, Ref) else value


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
