"""Assignment through a view, as a new tensor."""

from typing import Any

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.operator import ANY_TYPE, Case, Operator, configured, declaration, listed, operator
from vkviz_runtime.ops.reshaping import reshape
from vkviz_runtime.ops.rounding import exact
from vkviz_runtime.ops.rules import broadcast, require
from vkviz_runtime.ops.strided import Split, Strided, View
from vkviz_runtime.tensor import Array, Shape, Tensor, TensorSpec
from vkviz_runtime.tensor.tensor import axis_mask, to_index


@operator(
    "write_view",
    ANY_TYPE,
    Case((2, 9, 3, 7), (3, 1, 7), view="slice", how={"starts": (7,), "ends": (1,), "dims": (1,), "steps": (-2,)}),
    Case((5, 7), (5,), view="select", how={"dim": 1, "index": 2}),
    Case((5, 7), (), view="diagonal", how={"offset": 1}),
    Case((5, 7), (5, 3), view="split", how={"dim": 1, "size": 4}, piece=1),
    Case((5, 7), (35,), view="flatten", how={}),
)
class WriteView(Operator):
    """x, after assigning `values` to what the operator `view`, with the attributes `how`, shows of it."""

    view: str
    how: dict[str, Any]
    piece: int = 0  # among the view's results

    round_off = exact

    def _viewer(self) -> Operator:
        require(declaration(self.view).is_view, f"{self.view} is no view")
        return configured(self.view, self.how)

    def _view(self, shape: Shape) -> View | None:
        viewer = self._viewer()
        if isinstance(viewer, Split):
            return viewer.views(shape)[self.piece]
        return viewer.view(shape) if isinstance(viewer, Strided) else None

    def infer(self, x: TensorSpec, values: TensorSpec) -> TensorSpec:
        pieces = listed(self._viewer().infer(x))
        require(0 <= self.piece < len(pieces), f"its view has {len(pieces)} piece(s), and none numbered {self.piece}")
        shown = pieces[self.piece].shape
        fits = broadcast(values.shape, shown) == shown if self._view(x.shape) else values.shape == shown
        require(fits, f"values of shape {list(values.shape)} do not fit a part of shape {list(shown)}")
        return x

    def reference(self, x: Array, values: Array) -> Array:
        result = x.flatten()
        result[listed(self._viewer().reference(np.arange(x.size).reshape(x.shape)))[self.piece]] = values
        return result.reshape(x.shape)

    def lower(self, to: Lowering, x: Tensor, values: Tensor, *, out: Tensor) -> None:
        if (view := self._view(x.shape)) is None:
            reshape(to, values, out)
            return
        constants, parameters = view.for_shader()
        constants["STEPPED"] = axis_mask(x.axis(dim) for dim, walk in enumerate(view.walks) if walk.step not in (0, 1))
        parameters["view_size"] = to_index(view.shape, fill=1)
        to.run(Kernel("write_view", {"out": out}, {"x": x, "values": values}, None, constants, parameters, flops=0))
