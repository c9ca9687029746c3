"""Attention and its cache."""

import math
from dataclasses import dataclass

from vkviz_runtime.graph import Array, Shape
from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.functions import Add, Where
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, mask, operator
from vkviz_runtime.ops.rearranging import Triangle
from vkviz_runtime.ops.rules import require, with_size
from vkviz_runtime.ops.softmax import Softmax
from vkviz_runtime.ops.strided import Slice, Strided, Transpose, View
from vkviz_runtime.ops.write_view import WriteView


@operator(
    "attention",
    FLOATS,
    Case((2, 4, 5, 6), (2, 2, 7, 6), (2, 2, 7, 3), causal=True),
    Case((6, 5, 6), (2, 7, 6), (3, 7, 3), (5, 7)),
    Case((3, 5, 6), (3, 7, 6), (3, 7, 6), mask(5, 7), scale=0.2),
)
class Attention(Composite):
    """softmax(q k' * scale + mask) v, on [..., heads, length, width]. Neighbouring heads may share keys and values."""

    scale: float | None = None
    causal: bool = False
    start: int = 0  # the position of the first query among the keys

    def compose(self, do: Steps, q: Shaped, k: Shaped, v: Shaped, mask: Shaped | None = None) -> Shaped:
        require(min(len(each.shape) for each in (q, k, v)) >= 2, "queries, keys and values need two dims or more")
        scale = max(q.shape[-1], 1) ** -0.5 if self.scale is None else self.scale
        added = mask if mask and mask.dtype.is_float else None
        scores = _by_head(do, MatMul(transpose_b=True, alpha=scale), q, k, added)
        if mask and not added:
            scores = do(Where(), mask, scores, do.number(-math.inf))
        if self.causal:
            scores = do(Triangle(self.start, upper=False, filler=-math.inf), scores)
        return _by_head(do, MatMul(), do(Softmax(safe=True), scores), v)


def _by_head(do: Steps, product: MatMul, own: Shaped, shared: Shaped, bias: Shaped | None = None) -> Shaped:
    """The heads that share a matrix are the rows of one product, so that it is read once."""
    if min(len(own.shape), len(shared.shape)) < 3 or shared.shape[-3] in (1, own.shape[-3]) or own.shape[-3] == 1:
        return do(product, own, shared, bias)
    (*batch, heads, length, width), had = own.shape, shared.shape[-3]
    require(had and heads % had == 0, f"{heads} query heads cannot share {had} key heads")
    result = do(product, do.reshape(own, *batch, had, heads // had * length, width), shared)
    result = do.reshape(result, *result.shape[:-3], heads, length, result.shape[-1])
    return do(Add(), result, bias) if bias else result


@dataclass(frozen=True)
class _HeadsFirst(Strided):
    """The first `length` positions of [batch, length, heads, width], as [batch, heads, length, width]."""

    kind = "heads"

    length: int

    def view(self, shape: Shape) -> View:
        require(len(shape) == 4 and shape[1] >= self.length, f"{list(shape)} is no cache of {self.length} positions")
        return Transpose(1, 2).view(with_size(shape, 1, self.length))

    def reference(self, x: Array) -> Array:
        return x[:, : self.length].swapaxes(1, 2)


def _check_room(cache: Shaped, start: int, count: int) -> None:
    require(len(cache.shape) == 4, f"a cache has four dims, unlike {list(cache.shape)}")
    require(
        0 <= start <= cache.shape[1] - count,
        f"positions {start} to {start + count - 1} do not fit a cache of {cache.shape[1]}",
    )


@operator("update_cache", FLOATS, Case((1, 3, 2, 5), (1, 9, 2, 5), start=4))
class UpdateCache(Composite):
    """A placeholder, and the [batch, length, heads, width] cache with new entries from `start`."""

    start: int

    def compose(self, do: Steps, entries: Shaped, cache: Shaped) -> list[Shaped]:
        require(len(entries.shape) == 4, f"its entries need four dims, unlike {list(entries.shape)}")
        _check_room(cache, self.start, entries.shape[1])
        how = {"starts": (self.start,), "ends": (self.start + entries.shape[1],), "dims": (1,)}
        return [do.table((1,), cache.dtype, lambda: 0), do(WriteView("slice", how), cache, entries)]


@operator("cached_attention", FLOATS, Case((1, 3, 4, 5), (1, 9, 2, 5), (1, 9, 2, 5), start=4))
class CachedAttention(Composite):
    """Attention of [batch, length, heads, width] queries at `start` to the caches so far."""

    start: int
    scale: float | None = None
    causal: bool = True

    def compose(self, do: Steps, q: Shaped, keys: Shaped, values: Shaped, mask: Shaped | None = None) -> Shaped:
        require(len(q.shape) == 4, f"its queries need four dims, unlike {list(q.shape)}")
        _check_room(keys, self.start, q.shape[1])
        # A mask says by itself how much of the cache counts.
        length = self.start + q.shape[1] if self.causal or not mask else keys.shape[1]
        mask = mask and do(Slice((0,), (length,), (-1,)), mask)
        by_head = do(Transpose(1, 2), q), do(_HeadsFirst(length), keys), do(_HeadsFirst(length), values)
        return do(Transpose(1, 2), do(Attention(self.scale, self.causal, self.start), *by_head, mask))


@operator("attention_with_cache", FLOATS, Case((1, 3, 4, 5), *[(1, 3, 2, 5)] * 2, *[(1, 9, 2, 5)] * 2, start=2))
class AttentionWithCache(Composite):
    """`update_cache` of keys and values, then `cached_attention`. Gives its result and both caches."""

    start: int
    scale: float | None = None
    causal: bool = True

    def compose(
        self, do: Steps, q: Shaped, k: Shaped, v: Shaped, keys: Shaped, values: Shaped, mask: Shaped | None = None
    ) -> list[Shaped]:
        caches = [do.all(UpdateCache(self.start), *pair)[1] for pair in ((k, keys), (v, values))]
        return [do(CachedAttention(self.start, self.scale, self.causal), q, *caches, mask), *caches]
