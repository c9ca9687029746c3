"""The steps of training that ExecuTorch has operators for."""

import math

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.functions import Add, Div, GreaterOrEqual, Lerp, Maximum, Mul, Sqrt, Sub, Where
from vkviz_runtime.ops.indexing import Gather
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, indices, operator
from vkviz_runtime.ops.recipes import OneHot
from vkviz_runtime.ops.reductions import Sum
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.softmax import Softmax
from vkviz_runtime.tensor import DType


@operator("cross_entropy", FLOATS, Case((5, 7), indices((5,), -2, 7), count=3))
class CrossEntropy(Composite):
    """The rows' losses summed and divided by `count`, and that loss's gradient. A negative label leaves a row out."""

    count: float = 1

    def compose(self, do: Steps, logits: Shaped, labels: Shaped) -> list[Shaped]:
        fits = len(logits.shape) == 2 and labels.shape == logits.shape[:1]
        require(fits, f"labels of shape {list(labels.shape)} do not fit logits of shape {list(logits.shape)}")
        rows, classes = logits.shape
        counts = do.reshape(do(GreaterOrEqual(), labels, do.number(0)), rows, 1)
        labels = do(Maximum(), labels, do.number(0))

        def share(x: Shaped, count: float) -> Shaped:
            return do(Where(), counts, do(Div(), x, do.number(float(count))), do.number(0.0))

        picked = do(Gather(1), do(Softmax(log=True), logits), do.reshape(labels, rows, 1))
        gradient = do(Sub(), do(Softmax(), logits), do(OneHot(classes), labels))
        return [do(Sum(), share(picked, -self.count)), share(gradient, self.count)]


@operator("weight_gradient", FLOATS, Case((2, 5, 3), (2, 5, 7)))
class WeightGradient(Composite):
    """The gradient of a linear layer's weight, from that of its result and from its input."""

    def compose(self, do: Steps, gradient: Shaped, x: Shaped) -> Shaped:
        require(gradient.shape and x.shape, "a scalar has no features")
        matrices = (do.reshape(each, math.prod(each.shape[:-1]), each.shape[-1]) for each in (gradient, x))
        return do(MatMul(transpose_a=True), *matrices)


@operator(
    "adamw_step",
    (DType.FLOAT32,),
    Case((5, 7), (5, 7), Operand((5, 7), 0.5, 4), (5, 7), rate=0.1, decay=0.5, corrections=(0.2, 0.1)),
)
class AdamwStep(Composite):
    """A parameter and its two moments after a step of AdamW. It gives the three twice: as results, and as updates."""

    rate: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    decay: float = 0
    corrections: tuple[float, float] = (1, 1)  # of each moment's bias

    def compose(self, do: Steps, parameter: Shaped, mean: Shaped, squares: Shaped, gradient: Shaped) -> list[Shaped]:
        def number(value: float) -> Shaped:
            return do.number(float(value))

        mean = do(Lerp(), mean, gradient, number(1 - self.betas[0]))
        squares = do(Lerp(), squares, do(Mul(), gradient, gradient), number(1 - self.betas[1]))
        spread = do(Add(), do(Sqrt(), do(Div(), squares, number(self.corrections[1]))), number(self.eps))
        step = do(Div(), do(Div(), mean, number(self.corrections[0])), spread)
        parameter = do(Sub(self.rate), do(Mul(), parameter, number(1 - self.rate * self.decay)), step)
        return [parameter, mean, squares] * 2
