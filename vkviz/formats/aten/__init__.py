"""PyTorch's operators in the runtime's terms. One table serves .pte and .pt2."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from vkviz.formats.aten.table import ATEN
from vkviz.formats.draft import Call, UnsupportedError

_NAMESPACES = "aten|et_vk|llama|dim_order_ops|quantized_decomposed|torchao|executorch_prim|prims|_operator|math|torch"
_SPELLING = re.compile(
    rf"(?:torch\.ops\.)?(?:(?:{_NAMESPACES})(?:\.|::))?(?P<name>[^.]*)\.?(?P<overload>.*)", re.DOTALL
)


class AtenName(NamedTuple):
    name: str
    overload: str

    @classmethod
    def parse(cls, spelling: str) -> "AtenName":
        """Takes `aten.add.Tensor`, `aten::add.out`, `torch.ops.aten.add_.Tensor` and `add` alike."""
        match = _SPELLING.fullmatch(spelling)
        assert match
        return cls(match["name"], match["overload"])

    @property
    def stem(self) -> str:
        """What unnamed nodes are named after."""
        return re.sub(r"\W+", "_", self.name).strip("_") or "node"

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_") and not self.name.endswith("__")

    def translator(
        self, positional: Sequence[Any], named: Mapping[str, Any] | None = None
    ) -> Callable[[], Call] | None:
        name = self.name[:-1] if self.is_in_place else self.name
        for key in (name, name.removesuffix("_copy")):
            if row := ATEN.get(f"{key}.{self.overload}") or ATEN.get(key):
                return partial(_translate, row, positional, named or {})
        return None


def _translate(row: Callable[..., Call], positional: Sequence[Any], named: Mapping[str, Any]) -> Call:
    try:
        return row(*positional, **named)
    except TypeError as error:
        raise UnsupportedError(f"its arguments do not fit {inspect.signature(row)}") from error
