"""What to put in the uniforms, push constants and specialisation constants of a user's shader."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import UserShader
from vkviz_runtime.kernel.conventions import Conventions, Numbers
from vkviz_runtime.tensor import Tensor

_BIND_LINE = re.compile(r"^[ \t]*//[ \t]*bind[ \t]+([\w.]+)[ \t]*=(.*)$", re.MULTILINE)


class Values:
    """A name gets the user's value, else the fact of a tensor that it spells, else the node's attribute."""

    def __init__(
        self, shader: UserShader, tensors: Mapping[str, Tensor], attributes: Mapping[str, Any], conventions: Conventions
    ) -> None:
        self._given, self._tensors, self._conventions = shader.values, tensors, conventions
        self._attributes = conventions.attributes(attributes, tensors["out"])
        self._fact = re.compile(rf"(.+?)[._]({'|'.join(conventions.facts)})(?:\[(\d)\])?")

    def of(self, name: str) -> Numbers | None:
        return self.resolved(self._given[name]) if name in self._given else self._known(name)

    def resolved(self, value: float | str | Sequence[float | str]) -> Numbers:
        if isinstance(value, str):
            if (known := self._known(value)) is None:
                raise RejectedError(
                    f"{value!r} is neither a number, an attribute, nor a fact such as out.numel; "
                    f"the tensors are {', '.join(self._tensors)}, and the facts {', '.join(self._conventions.facts)}"
                )
            return known
        return (
            tuple(each for item in value for each in self.resolved(item)) if isinstance(value, Sequence) else (value,)
        )

    def _known(self, name: str) -> Numbers | None:
        match = self._fact.fullmatch(f"out.{name}" if name == "numel" else name)
        if match and (
            tensor := next(filter(None, map(self._tensors.get, self._conventions.tensor_names(match[1]))), None)
        ):
            fact = self._conventions.facts[match[2]](tensor, self._tensors["out"])
            numbers = tuple(fact) if isinstance(fact, Sequence) else (fact,)
            if match[3] is None:
                return numbers
            return (numbers[int(match[3])],) if int(match[3]) < len(numbers) else None
        value = self._attributes.get(name)
        numbers = value if isinstance(value, tuple) else (value,)
        return numbers if numbers and all(isinstance(each, int | float) for each in numbers) else None


def with_own_bindings(shader: UserShader, source: str) -> UserShader:
    """A line such as `// bind count = out.numel` holds unless the user binds that name otherwise."""
    own = UserShader(shader.path)
    for name, text in _BIND_LINE.findall(source):
        own = with_binding(own, name, text)
    return UserShader(shader.path, {**own.values, **shader.values}, shader.global_size or own.global_size)


def with_binding(shader: UserShader, name: str, text: str) -> UserShader:
    """`text` is numbers or facts with commas between, or nothing for the default. The name `global` is the grid's."""
    items = tuple(_number_or_fact(each.strip()) for each in text.split(",") if each.strip())
    if name == "global":
        return shader._replace(global_size=items or None)  # type: ignore[arg-type]
    others = {each: value for each, value in shader.values.items() if each != name}
    return shader._replace(values=others | ({name: items if len(items) > 1 else items[0]} if items else {}))


def _number_or_fact(text: str) -> float | str:
    with suppress(ValueError):
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    return text
