"""Layers of language models that carry a state of fixed size from call to call, in place of a cache."""

from vkviz_runtime.ops.attention import by_head
from vkviz_runtime.ops.attention_layers import heads_first, heads_joined
from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.convolution import Convolution
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.functions import Add, Gated, Mul, MulAdd, Sigmoid, Sub
from vkviz_runtime.ops.fused import applied
from vkviz_runtime.ops.joining import Cat
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.norms import RmsNorm
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, operator
from vkviz_runtime.ops.rearranging import RepeatEach
from vkviz_runtime.ops.recurrent import MOST_STEPS
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.strided import Narrow


@operator("causal_convolution", FLOATS[:1], Case((2, 5, 7), (5, 1, 3), (5,), (2, 5, 4), dilation=2, silu=True))
class CausalConvolution(Composite):
    """A depthwise `convolution` of [batch, channels, length] after a past, or zeros. Also gives the next past."""

    dilation: int = 1
    silu: bool = False

    def compose(
        self, do: Steps, x: Shaped, weight: Shaped, bias: Shaped | None = None, past: Shaped | None = None
    ) -> list[Shaped]:
        require(len(x.shape) == len(weight.shape) == 3, "its input and its weight need three dims")
        batch, channels, length = x.shape
        kept = batch, channels, (weight.shape[2] - 1) * self.dilation
        require(not past or past.shape == kept, f"its past must have the shape {list(kept)}")
        joined = do(Cat(2), past or do(Full(0, kept), x), x)
        result = do(Convolution(dilation=(self.dilation,), groups=channels), joined, weight, bias)
        return [do(Gated(), result, result) if self.silu else result, do(Narrow(2, length, kept[2]), joined)]


@operator(
    "linear_attention",
    FLOATS[:1],
    Case((1, 2, 6), (1, 2, 3), (1, 2, 5), None, Operand((1, 2, 1), -2, 0), Operand((1, 2, 1), 0, 0.1), heads=(2, 1)),
)
class LinearAttention(Composite):
    """Queries times a state, to which each step adds key' * value. Gives [batch, length, heads * width] and the state.

    The state first shrinks by exp(decay), if there is one. With a rate, it learns that share of what the value
    differs by from the one that it has for the key. `heads` are those of the queries, and of the values.
    """

    heads: tuple[int, int]
    scale: float | None = None

    def compose(
        self,
        do: Steps,
        q: Shaped,
        k: Shaped,
        v: Shaped,
        state: Shaped | None = None,
        decay: Shaped | None = None,
        rate: Shaped | None = None,
    ) -> list[Shaped]:
        q, v = heads_first(do, q, self.heads[0]), heads_first(do, v, self.heads[1])
        (batch, heads, length, width), depth = v.shape, q.shape[3]
        require(depth and k.shape and 0 < length <= MOST_STEPS, f"it takes 1 to {MOST_STEPS} steps, and keys")
        k = _shared(do, heads_first(do, k, k.shape[-1] // depth), heads)
        q = _shared(do, q, max(heads, self.heads[0]))
        kept = decay and applied(do, "exp", {}, heads_first(do, decay, heads))
        rate = rate and heads_first(do, rate, rate.shape[-1] if rate.shape else 0)
        state, results = state or do(Full(0, (batch, heads, depth, width)), v), []
        read = MatMul(alpha=depth**-0.5 if self.scale is None else self.scale)
        for time in range(length):
            now = Narrow(2, time, 1)
            key, value = do(now, k), do(now, v)
            if kept:
                state = do(Mul(), state, do.reshape(do(now, kept), batch, heads, -1, 1))
            if rate:
                value = do(Mul(), do(Sub(), value, do(MatMul(), key, state)), do(now, rate))
            state = do(MulAdd(), state, do.reshape(key, batch, heads, depth, 1), value)
            results.append(by_head(do, read, do(now, q), state))
        return [heads_joined(do, do(Cat(2), *results)), state]


def _shared(do: Steps, x: Shaped, heads: int) -> Shaped:
    require(heads % x.shape[1] == 0, f"{heads} heads cannot share {x.shape[1]}")
    return x if x.shape[1] == heads else do(RepeatEach(heads // x.shape[1], 1), x)


@operator("decay_and_rate", FLOATS[:1], Case((2, 5, 3), (3,), (3,), (2, 5, 3)))
class DecayAndRate(Composite):
    """For `linear_attention`: softplus(a + bias) * scale and, if there is a b, sigmoid(b)."""

    def compose(self, do: Steps, a: Shaped, bias: Shaped, scale: Shaped, b: Shaped | None = None) -> list[Shaped]:
        decay = do(Cast(a.dtype), do(Mul(), applied(do, "softplus", {}, do(Add(), a, bias)), scale))
        return [decay, do(Sigmoid(), b)] if b else [decay]


@operator("gated_rms_norm", FLOATS[:1], Case((2, 5, 6), (3,), (2, 5, 6)))
class GatedRmsNorm(Composite):
    """`rms_norm` of each run as long as the weight, times the `silu` or the sigmoid of a gate."""

    eps: float = 1e-5
    silu: bool = True

    def compose(self, do: Steps, x: Shaped, weight: Shaped, gate: Shaped) -> Shaped:
        require(x.shape and len(weight.shape) == 1, "it needs rows, and a vector as its weight")
        runs = do.reshape(x, *x.shape[:-1], -1, weight.shape[0])
        normed = do.reshape(do(RmsNorm(eps=self.eps), runs, weight), *x.shape)
        return do(Gated(), do(Mul(), normed, gate) if self.silu else normed, gate)
