"""A loss, and the steps of ONNX's optimisers."""

import itertools
from typing import Any, Literal

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.functions import Div, Mul, NotEqual
from vkviz_runtime.ops.indexing import Gather, Index
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, indices, operator
from vkviz_runtime.ops.reductions import Sum
from vkviz_runtime.ops.rules import require, with_size
from vkviz_runtime.tensor import DType


@operator("negative_log_likelihood", FLOATS[:1], Case((3, 5, 2), indices((3, 2), 0, 5), Operand((5,), 1, 2), skipped=2))
class NegativeLogLikelihood(Composite):
    """Minus the score of each label along dim 1, times its class's weight. The mean is by those weights."""

    reduction: Literal["none", "sum", "mean"] = "mean"
    skipped: int | None = None  # a label that counts for nothing

    def compose(self, do: Steps, scores: Shaped, labels: Shaped, weights: Shaped | None = None) -> Shaped:
        fits = len(scores.shape) >= 2 and labels.shape == (scores.shape[0], *scores.shape[2:])
        require(fits, f"labels of shape {list(labels.shape)} do not fit scores of {list(scores.shape)}")
        require(scores.dtype.is_float, f"it takes floats, not {scores.dtype}")
        counts = do(Full(True, labels.shape, DType.BOOL))
        if self.skipped is not None:
            counts = do(NotEqual(), labels, do.number(self.skipped))
            labels = do(Mul(), labels, counts)
        picked = do(Gather(1), scores, do.reshape(labels, *with_size(scores.shape, 1, 1)))
        shares = do(Mul(), do(Index(wraps=False), weights, labels), counts) if weights else counts
        weighted = Formula("c != 0 ? -a * b : 0.0", lambda a, b, c: np.where(c, -a * b, 0), scores.dtype)
        losses = do(weighted, do.reshape(picked, *labels.shape), shares, counts)
        if self.reduction == "none":
            return losses
        return do(Sum(), losses) if self.reduction == "sum" else do(Div(), do(Sum(), losses), do(Sum(), shares))


@operator("optimiser_step", FLOATS[:1], Case((5,), (5,), (5,), Operand((5,), 1, 2), rule="adam", rate=0.1, step=2))
class OptimiserStep(Composite):
    """Parameters and their moments after a step. It takes all the parameters, then gradients, then each moment."""

    rule: Literal["momentum", "nesterov", "adagrad", "adam"]
    rate: float
    step: int
    alpha: float = 0.9
    beta: float = 0.999
    eps: float = 1e-6
    decay: float = 0  # a parameter's share in its gradient
    decay_after: float = 0
    slowing: float = 0  # of Adagrad's rate, by step

    def compose(self, do: Steps, *operands: Shaped) -> list[Shaped]:
        count, rest = divmod(len(operands), 4 if self.rule == "adam" else 3)
        require(count and not rest, "each parameter needs its gradient and its moments")
        stepped = [self._stepped(do, *operands[number::count]) for number in range(count)]
        return list(itertools.chain(*zip(*stepped, strict=True)))

    def _stepped(self, do: Steps, x: Shaped, gradient: Shaped, *moments: Shaped) -> list[Shaped]:
        def mixed(a: Shaped, of_a: float, b: Shaped, of_b: float) -> Shaped:
            parameters: dict[str, Any] = {"p": float(of_a), "q": float(of_b)}
            return do(Formula("p * a + q * b", lambda a, b, p, q: p * a + q * b, x.dtype, parameters), a, b)

        gradient = mixed(gradient, 1, x, self.decay)
        if self.rule in ("momentum", "nesterov"):
            velocity = mixed(moments[0], self.alpha, gradient, self.beta if self.step > 0 else 1)
            change = mixed(gradient, 1, velocity, self.alpha) if self.rule == "nesterov" else velocity
            return [mixed(x, 1, change, -self.rate), velocity]
        squares = do(Mul(), gradient, gradient)
        scaled = Formula("a / (sqrt(b) + eps)", lambda a, b, eps: a / (b**0.5 + eps), x.dtype, {"eps": float(self.eps)})
        if self.rule == "adagrad":
            require(self.step * self.slowing != -1, "its rate is divided by zero")
            total = mixed(moments[0], 1, squares, 1)
            return [mixed(x, 1, do(scaled, gradient, total), -self.rate / (1 + self.step * self.slowing)), total]
        require(0 <= self.alpha < 1 and 0 <= self.beta <= 1, "its moments must fade")
        mean = mixed(moments[0], self.alpha, gradient, 1 - self.alpha)
        spread = mixed(moments[1], self.beta, squares, 1 - self.beta)
        correction = (1 - self.beta**self.step) ** 0.5 / (1 - self.alpha**self.step) if self.step > 0 else 1
        kept = 1 - self.decay_after
        return [mixed(x, kept, do(scaled, mean, spread), -kept * self.rate * correction), mean, spread]
