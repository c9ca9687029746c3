"""PyTorch's operators in the runtime's terms. One table serves .pte and .pt2.

`overloads.txt` lists every overload that vkviz takes, with its parameters. No other is translated, whatever its name.

A row is a function with the operator's own signature that returns the runtime's call. Its key is the name, with the
namespace before it or the overload after it where those differ. In-place and `_copy` forms share the plain one's row.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple

from vkviz.formats.aten.arithmetic import ARITHMETIC
from vkviz.formats.aten.executorch import EXECUTORCH
from vkviz.formats.aten.layers import LAYERS
from vkviz.formats.aten.movement import MOVEMENT
from vkviz.formats.aten.quantized import QUANTIZED
from vkviz.formats.draft import Call, Table, refusing, translate

ATEN = ARITHMETIC | MOVEMENT | LAYERS | EXECUTORCH | QUANTIZED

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

    def row(self, table: Table = ATEN) -> Callable[..., Call] | None:
        plain = self.name[:-1] if self.is_in_place else self.name
        for name in (plain, plain.removesuffix("_copy")):
            placed = f"{self.namespace}.{name}"
            for key in (f"{placed}.{self.overload}", placed, f"{name}.{self.overload}", name):
                if key in table:
                    return table[key]
        return None

    def translator(
        self, positional: Sequence[Any], named: Mapping[str, Any] | None = None, table: Table = ATEN
    ) -> Callable[[], Call] | None:
        """A row may pass over the parameters that it knows not to matter, so any further argument is refused here."""
        parameters, row = self.parameters, self.row(table)
        if parameters is None or row is None:
            return None
        if len(positional) > len(parameters):
            return refusing(f"it has {len(positional)} arguments, and vkviz knows {len(parameters)}")
        if unknown := [name for name in named or () if name not in parameters]:
            return refusing(f"vkviz does not take its argument {unknown[0]}")
        return partial(translate, row, positional, named or {})
