"""A mixture of experts."""

import math
from typing import Literal

from vkviz_runtime.errors import BeyondLimitError
from vkviz_runtime.ops.block_weights import BlockLinear
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.functions import Add, Mul, MulAdd
from vkviz_runtime.ops.fused import applied, clamped
from vkviz_runtime.ops.fused_layers import QuickGelu
from vkviz_runtime.ops.indexing import Gather, Scatter
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, operator
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.softmax import Softmax
from vkviz_runtime.ops.sorting import TopK
from vkviz_runtime.ops.strided import Narrow, Select, Split

_MOST_EXPERTS = 1024  # each takes a dozen dispatches


@operator(
    "experts",
    FLOATS[:1],
    Case((3, 5), (3, 2), Operand((2, 6, 5), -1, 1), (2, 6), Operand((2, 5, 3), -1, 1), activation="swiglu", limit=2),
)
class Experts(Composite):
    """For each row of x, the weighted sum of the `k` two-layer experts with the highest logits. All experts run.

    Weights are [experts, outputs, inputs]. If their scales and zero points follow, each is a `block_linear`'s.
    """

    k: int = 1
    normalises: bool = False  # the softmax is over the chosen experts, and not over all
    activation: Literal["copy", "relu", "silu", "gelu_tanh", "swiglu"] = "relu"
    alpha: float = 1  # swiglu takes pairs of neighbours: gate * sigmoid(alpha * gate) * (value + beta)
    beta: float = 0
    limit: float = math.inf  # of both
    bits: Literal[2, 4, 8] = 4
    block: int | None = None  # by default a whole row
    may_be_prepacked: bool = False  # the file does not say that its codes lie row by row

    def compose(
        self,
        do: Steps,
        x: Shaped,
        logits: Shaped,
        up: Shaped,
        up_bias: Shaped | None,
        down: Shaped,
        down_bias: Shaped | None = None,
        up_scales: Shaped | None = None,
        up_zeros: Shaped | None = None,
        down_scales: Shaped | None = None,
        down_zeros: Shaped | None = None,
    ) -> Shaped:
        if self.may_be_prepacked and x.dtype.bits == 16:  # for a CPU the builder writes float32
            raise BeyondLimitError("its weights may be in CUDA's own order; build it with weights_prepacked=0")
        require(x.shape and len(up.shape) == len(down.shape) == 3, "its weights need three dims")
        rows, experts = do.reshape(x, -1, x.shape[-1]), up.shape[0]
        require(
            0 < self.k <= experts <= _MOST_EXPERTS,
            f"it takes {self.k} of {experts} experts, of at most {_MOST_EXPERTS}",
        )
        require(logits.shape == (rows.shape[0], experts), f"its logits must be [{rows.shape[0]}, {experts}]")
        shares, total = self._shares(do, logits), do(Full(0), rows)
        for expert in range(experts):
            inner = self._activated(do, self._linear(do, rows, expert, up, up_scales, up_zeros, up_bias))
            result = self._linear(do, inner, expert, down, down_scales, down_zeros, down_bias)
            total = do(MulAdd(), total, result, do(Narrow(1, expert, 1), shares))
        return do.reshape(total, *x.shape)

    def _shares(self, do: Steps, logits: Shaped) -> Shaped:
        """0 for an expert that is not chosen."""
        highest, chosen = do.all(TopK(self.k), logits)
        shares = do(Softmax(), highest) if self.normalises else do(Gather(1), do(Softmax(), logits), chosen)
        return do(Scatter(1), do(Full(0), logits), shares, chosen)

    def _linear(self, do: Steps, x: Shaped, expert: int, *stacked: Shaped | None) -> Shaped:
        with do.at_load(*stacked):
            weight, scales, zeros, bias = (each and do(Select(0, expert), each) for each in stacked)
        assert weight
        if not scales:
            return do(MatMul(transpose_b=True), x, weight, bias)
        require(self.block or not zeros, "its zero points need blocks")
        rounds_input = bool(self.block) and self.bits == 8  # as onnxruntime does on a CPU
        linear = BlockLinear((weight.shape[0], x.shape[1]), self.block or x.shape[1], self.bits, rounds_input)
        return do(linear, x, weight, scales, zeros, bias)

    def _activated(self, do: Steps, x: Shaped) -> Shaped:
        if self.activation != "swiglu":
            return applied(do, self.activation, {}, x)
        gate, value = do.all(Split(-1, size=1, squeeze=True), do.reshape(x, x.shape[0], x.shape[1] // 2, 2))
        gate = do(QuickGelu(self.alpha), clamped(do, gate, -math.inf, self.limit))
        return do(Mul(), gate, do(Add(), clamped(do, value, -self.limit, self.limit), do.number(float(self.beta))))
