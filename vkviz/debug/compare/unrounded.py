"""A runtime need not round a float operand to codes where an operator allows it: the product is then only finer."""

from typing import Any

from vkviz_runtime.ops import Operator
from vkviz_runtime.ops.coding import Coding
from vkviz_runtime.ops.operator import has_attributes, listed
from vkviz_runtime.ops.rounding import Rounding
from vkviz_runtime.tensor import Array, TensorSpec


@has_attributes
class Unrounded(Operator):
    """A quantised operator that takes its float operands as they are."""

    kind = "unrounded"

    rounding: Operator

    @property
    def attributes(self) -> dict[str, Any]:
        return self.rounding.attributes

    def infer(self, *operands: TensorSpec | None) -> TensorSpec | list[TensorSpec]:
        return self.rounding.infer(*operands)

    def round_off(self, *operands: TensorSpec | None) -> Rounding:
        return self.rounding.round_off(*operands)

    def coding(self, *operands: Any) -> Coding:
        coding = self.rounding.coding(*operands)
        assert coding
        inside = coding.rounded_inside(operands)
        return coding._replace(operands={at: each for at, each in coding.operands.items() if at not in inside})

    def reference(self, *operands: Array | None) -> list[Array]:
        coding = self.coding(*operands)
        return coding.coded_results(listed(coding.twin(*coding.real_operands(operands))))

    def lower(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("only the judge computes it")
