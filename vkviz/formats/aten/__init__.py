"""PyTorch's operators in the runtime's terms. One table serves .pte and .pt2.

A row is a function with the operator's own signature that returns the runtime's call. Its key is the name, or
`name.overload` where overloads differ. In-place and `_copy` forms share the plain one's row.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from vkviz.formats.aten.arithmetic import ARITHMETIC
from vkviz.formats.aten.layers import LAYERS
from vkviz.formats.aten.movement import MOVEMENT
from vkviz.formats.draft import Call, translate

ATEN = ARITHMETIC | MOVEMENT | LAYERS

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
                return partial(translate, row, positional, named or {})
        return None
