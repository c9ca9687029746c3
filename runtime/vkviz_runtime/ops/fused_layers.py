"""Layers that an optimiser fuses with the sums and activations around them."""

import math
from typing import Any

import numpy as np

from vkviz_runtime.ops.casts import Cast
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Arange, Full
from vkviz_runtime.ops.functions import Add, Gated, Mul
from vkviz_runtime.ops.fused import applied, clamped
from vkviz_runtime.ops.indexing import Index
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.norms import GroupNorm, LayerNorm, RmsNorm
from vkviz_runtime.ops.operator import FLOATS, Case, Demand, Operand, has_attributes, indices, operator
from vkviz_runtime.ops.recipes import Variadic
from vkviz_runtime.ops.reductions import Mean, Sum
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.strided import Permute, Split
from vkviz_runtime.tensor import DType

CHANNELS_SECOND, CHANNELS_LAST = Permute((-1,), (1,)), Permute((1,), (-1,))


def _sum_of(do: Steps, *terms: Shaped | None) -> Shaped:
    return do(Variadic("sum"), *filter(None, terms))


@operator(
    "activated",
    FLOATS,
    Case((5, 7), (7,), operator="add", how={}, activation="gelu", activation_how={}),
    Case((5, 7), (7, 3), None, (5, 3), operator="matmul", how={}, activation="copy", activation_how={}, low=0),
)
class Activated(Composite):
    """Another `operator` of up to three operands, plus a fourth. Then an `activation`, clamped to [low, high]."""

    operator: str
    how: dict[str, Any]
    activation: str
    activation_how: dict[str, Any]
    low: float = -math.inf
    high: float = math.inf

    def compose(
        self, do: Steps, a: Shaped, b: Shaped, c: Shaped | None = None, residual: Shaped | None = None
    ) -> Shaped:
        x = _sum_of(do, applied(do, self.operator, self.how, *filter(None, (a, b, c))), residual)
        return clamped(do, applied(do, self.activation, self.activation_how, x), self.low, self.high)


@operator("quick_gelu", FLOATS, Case((2, 5, 7)))
class QuickGelu(Composite):
    """x * sigmoid(alpha * x)."""

    alpha: float = 1.702

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        return do(Gated(), x, x if self.alpha == 1 else do(Mul(), x, do.number(float(self.alpha))))


@operator("geglu", FLOATS, Case((2, 5, 6), (6,)))
class Geglu(Composite):
    """The first half of x + bias along the last dim, times `gelu` of the second."""

    def compose(self, do: Steps, x: Shaped, bias: Shaped) -> Shaped:
        require(x.shape and x.shape[-1] % 2 == 0, f"the last dim of {list(x.shape)} must have an even size")
        values, gates = do.all(Split(-1, count=2), do(Add(), x, bias))
        return do(Mul(), values, applied(do, "gelu", {}, gates))


@operator("matmul_batch_second", FLOATS, Case((5, 2, 7), (3, 2, 7), moved=(True, True), transpose_b=True))
class MatMulBatchSecond(Composite):
    """`matmul`, where each operand that is `moved` has its rows first and its batch dims after them."""

    moved: tuple[bool, bool]
    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1

    def compose(self, do: Steps, a: Shaped, b: Shaped) -> Shaped:
        require(len(a.shape) == len(b.shape) >= 3, "its operands need the same number of dims, and three or more")
        a, b = (
            do(Permute((0,), (-2,)), each) if moved else each for each, moved in zip((a, b), self.moved, strict=True)
        )
        return do(MatMul(self.transpose_a, self.transpose_b, self.alpha), a, b)


@operator("channels_last", FLOATS, Case((2, 5, 7, 3), operator="max_pool", how={"kernel": (2, 2)}))
class ChannelsLast(Composite):
    """Another `operator`, of an image whose channels are its last dim. With `weight_too`, so are its weight's."""

    operator: str
    how: dict[str, Any]
    weight_too: bool = False

    def compose(self, do: Steps, x: Shaped, *others: Shaped | None) -> Shaped:
        require(len(x.shape) >= 3, f"{list(x.shape)} is no image")
        if self.weight_too and others and others[0]:
            with do.at_load(others[0]):
                others = (do(CHANNELS_SECOND, others[0]), *others[1:])
        return do(CHANNELS_LAST, applied(do, self.operator, self.how, do(CHANNELS_SECOND, x), *others))


@operator(
    "skip_norm",
    FLOATS,
    Case((2, 5, 7), (5, 7), (7,), (7,), (7,)),
    Case((5, 7), (5, 7), (7,), centres=False, with_more=True),
)
class SkipNorm(Composite):
    """`layer_norm`, or `rms_norm`, of x + skip + bias. `with_more`, it also gives the mean, rstd and that sum."""

    eps: float = 1e-12
    centres: bool = True
    with_more: bool = False

    def compose(
        self,
        do: Steps,
        x: Shaped,
        skip: Shaped,
        weight: Shaped,
        shift: Shaped | None = None,
        bias: Shaped | None = None,
    ) -> list[Shaped]:
        total = _sum_of(do, x, skip, bias)
        if self.centres:
            result, mean, rstd = do.all(LayerNorm(eps=self.eps), total, weight, shift)
            return [result, mean, rstd, total] if self.with_more else [result]
        require(not shift, "it does not centre, and so takes no shift")
        result = do(RmsNorm(eps=self.eps), total, weight)
        if not self.with_more:
            return [result]
        mean_square = do(Mean((-1,), keep=True), do(Mul(), total, total))
        inverse_root = Formula("inversesqrt(a + eps)", _inverse_root, DType.FLOAT32, {"eps": float(self.eps)})
        mean = do.table(mean_square.shape, DType.FLOAT32, lambda: np.zeros(mean_square.shape))
        return [result, mean, do(inverse_root, mean_square), total]


def _inverse_root(a: Any, eps: float) -> Any:
    return (a + eps) ** -0.5


@operator(
    "skip_group_norm",
    FLOATS,
    Case((2, 3, 5, 6), (6,), (6,), (2, 6), (6,), groups=3, silu=True),
    Case((2, 6, 3, 5), (6,), (6,), groups=2, channels_last=False),
)
class SkipGroupNorm(Composite):
    """`group_norm` of an image + skip + bias, and then `silu` if asked for. Gives that sum too, if there is a skip."""

    groups: int
    eps: float = 1e-5
    silu: bool = False
    channels_last: bool = True

    def compose(
        self,
        do: Steps,
        x: Shaped,
        weight: Shaped,
        shift: Shaped,
        skip: Shaped | None = None,
        bias: Shaped | None = None,
    ) -> list[Shaped]:
        require(len(x.shape) == 4, f"it takes four dims, unlike {list(x.shape)}")
        require(self.channels_last or not (skip or bias), "a skip and a bias need the channels last")
        if skip and len(skip.shape) == 2:
            skip = do.reshape(skip, skip.shape[0], 1, 1, skip.shape[1])
        total, norm = _sum_of(do, x, skip, bias), GroupNorm(self.groups, self.eps)
        result = do(ChannelsLast(norm.kind, norm.attributes) if self.channels_last else norm, total, weight, shift)
        result = do(Gated(), result, result) if self.silu else result
        return [result, total] if skip else [result]


@has_attributes
class OfEmbeddings(Composite):
    eps: float = 1e-12

    def rows(
        self,
        do: Steps,
        words: tuple[Shaped, Shaped],
        positions: tuple[Shaped, Shaped | None],
        segments: tuple[Any, Any],
    ) -> list[Shaped]:
        """Each table comes with its indices."""
        shape = words[1].shape
        require(len(shape) == 2, f"its words must be [batch, length], unlike {list(shape)}")
        require(all(segments) or not any(segments), "it needs both a table of segments and their indices, or neither")
        positions = positions[0], positions[1] or do(Arange(shape[1]))
        return [do(Index(wraps=False), table, ids) for table, ids in (words, positions, segments) if table]

    def normed(self, do: Steps, rows: list[Shaped], weight: Shaped, shift: Shaped, mask: Shaped | None) -> list[Shaped]:
        total = _sum_of(do, *rows)
        if mask:
            kept = do(Cast(DType.INT32), do(Sum((-1,)), applied(do, "eq", {}, mask, do.number(1))))
        else:
            kept = do(Full(0, total.shape[:1], DType.INT32))
        return [do(LayerNorm(eps=self.eps), total, weight, shift), kept, total]


@operator(
    "embedding_norm",
    FLOATS,
    Case(
        (9, 7),
        indices((2, 5), 0, 9),
        (6, 7),
        None,
        (2, 7),
        indices((2, 5), 0, 2),
        (7,),
        (7,),
        Operand((2, 5), 0, 2, DType.INT32),
    ),
)
class EmbeddingNorm(OfEmbeddings):
    """`layer_norm` of the summed rows of three tables: words, positions and segments, each followed by its indices.

    Also gives the number of tokens that a mask keeps in each row, and the sum. Positions count from 0 by default.
    """

    def compose(
        self,
        do: Steps,
        words: Shaped,
        word_ids: Shaped,
        positions: Shaped,
        position_ids: Shaped | None,
        segments: Shaped | None,
        segment_ids: Shaped | None,
        weight: Shaped,
        shift: Shaped,
        mask: Shaped | None = None,
    ) -> list[Shaped]:
        rows = self.rows(do, (words, word_ids), (positions, position_ids), (segments, segment_ids))
        return self.normed(do, rows, weight, shift, mask)

    def demand(self, operand: int) -> Demand:
        return Demand(reads_along=0, table=operand - 1) if operand in (1, 3, 5) else Demand()
