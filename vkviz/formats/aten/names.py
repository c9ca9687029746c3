"""The names of operators, and which overloads vkviz knows."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from vkviz.formats.aten.translation import translation_of
from vkviz.formats.draft import Call
from vkviz.formats.stored import FileType

_DEFAULT = "default"
_PYTHON_MODULES = ("_operator", "math", "torch")  # of the functions that compute sizes
_UNSPOKEN = ("aten", "llama", "et_vk", *_PYTHON_MODULES)  # a Vulkan delegate leaves these out of some names


@cache
def known_overloads() -> dict[str, tuple[str, ...]]:
    """`namespace.name.overload` -> its parameters, without those that an `out` overload writes its results to."""
    known = {}
    for line in files(__package__).joinpath("overloads.txt").read_text("utf-8").splitlines():
        names, colon, parameters = line.partition("#")[0].partition(":")
        if colon:
            operator, *overloads = names.split()
            known.update({f"{operator}.{overload}": tuple(parameters.split()) for overload in overloads})
    return known


class AtenName(NamedTuple):
    namespace: str
    name: str
    overload: str

    @classmethod
    def parse(cls, spelling: str) -> "AtenName":
        """Takes `aten.add.Tensor`, `aten::add.out`, `torch.ops.aten.add_.Tensor`, `_operator.add` and `add` alike."""
        spelling = spelling.removeprefix("torch.ops.")
        parts = spelling.replace("::", ".").split(".", 2)
        if "::" in spelling or len(parts) == 3 or (len(parts) == 2 and parts[0] in (*_PYTHON_MODULES, "higher_order")):
            namespace, name, *overload = parts
            return cls(namespace, name, overload[0] if overload else _DEFAULT)
        name, *overload = parts
        unplaced = cls("", name, overload[0] if overload else _DEFAULT)
        guesses = (unplaced._replace(namespace=each) for each in (_UNSPOKEN if overload else _PYTHON_MODULES))
        return next((each for each in guesses if each.parameters is not None), unplaced)

    def __str__(self) -> str:
        return ".".join(self)

    @property
    def stem(self) -> str:
        """What unnamed nodes are named after."""
        return re.sub(r"\W+", "_", self.name).strip("_") or "node"

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_") and not self.name.endswith("__") and self.namespace not in _PYTHON_MODULES

    @property
    def parameters(self) -> tuple[str, ...] | None:
        """None for an overload that vkviz does not know."""
        return known_overloads().get(str(self))

    @property
    def plain(self) -> str:
        """The name of the form that does not work in place."""
        return self.name[:-1] if self.is_in_place else self.name

    @property
    def row_keys(self) -> list[str]:
        """The keys under which its row may be, the most particular first."""
        names = self.plain, self.plain.removesuffix("_copy")
        starts = (start for name in names for start in (f"{self.namespace}.{name}", name))
        return [key for start in starts for key in (f"{start}.{self.overload}", start)]

    def translator(
        self,
        positional: Sequence[Any],
        named: Mapping[str, Any] | None = None,
        operands: Sequence[FileType] = (),
        results: Sequence[FileType] = (),
    ) -> Callable[[], Call] | None:
        """None for an unknown overload. `operands` and `results` are the types of the tensors among them."""
        if self.parameters is None:
            return None
        return translation_of(self.row_keys, self.parameters, positional, named or {}, operands, results)
