"""Find a quantised weight among a float model's tensors, by its values: names do not survive an export."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from vkviz_runtime.tensor import Array, Shape
from vkviz_runtime.tensor.quantisation import Quantisation

_MOST_PADDING = 8  # times the elements, as when a kernel of one channel is padded to a block
_MOST_DIMS = 5
_SMALL, _SAMPLES = 2**13, 256
_LEAST_LIKENESS = 0.6
_SURE, _LIKELY = 0.02, 0.4  # the mean square by which its codes differ from the stored ones


def weight_among(tensors: Iterable[Array], weight: Array, quantisation: Quantisation) -> Array | None:
    """The one that rounds to `weight`, arranged like it. It may lack each channel's factor, as of a batch norm."""
    if weight.size < 2:
        return None
    codes, best = None, (_LIKELY, weight[:0])
    row = int(np.abs(weight).reshape(len(weight), -1)[:, :_SAMPLES].sum(1).argmax())
    for tensor in tensors:
        if not (weight.size >= tensor.size >= weight.size / _MOST_PADDING and 0 < tensor.squeeze().ndim <= _MOST_DIMS):
            continue
        for arranged in _arrangements(tensor.squeeze(), weight, row):
            codes = quantisation.rounded(weight) if codes is None else codes
            for candidate in _scaled_to_fit(arranged, weight):
                misfit = float(np.square(quantisation.rounded(candidate) - codes).mean())
                if misfit < _SURE:
                    return candidate
                best = (misfit, candidate) if misfit < best[0] else best
    return best[1] if best[1].size else None


def _arrangements(tensor: Array, weight: Array, row: int) -> Iterator[Array]:
    """With its dims in any order, and padded as the weight is. One row of a large one shows whether it can be right."""
    for order in itertools.permutations(range(tensor.ndim)):
        turned = tensor.transpose(order)
        if weight.size > _SMALL and weight.ndim > 1 and not _is_row_alike(turned, weight, row):
            continue
        if turned.size == weight.size:
            yield turned.reshape(weight.shape)
            continue
        rows = turned.reshape(len(turned), -1)
        for part, shape in (turned, weight.shape), (rows, (len(weight), weight.size // len(weight))):
            if _fits(part.shape, shape):
                padding = [(0, size - own) for own, size in zip(part.shape, shape, strict=True)]
                yield np.pad(part, padding).reshape(weight.shape)


def _fits(shape: Shape, within: Shape) -> bool:
    return len(shape) == len(within) and all(own <= size for own, size in zip(shape, within, strict=True))


def _is_row_alike(tensor: Array, weight: Array, row: int) -> bool:
    length = weight.size // len(weight)
    if tensor.size == weight.size:
        theirs = tensor.flat[row * length : row * length + min(length, _SAMPLES)]
    elif row < len(tensor) <= len(weight) and tensor.ndim > 1:
        theirs = tensor[row].flat[: min(length, _SAMPLES)]
    else:
        return False
    ours = weight[row].flat[: len(theirs)]
    with np.errstate(all="ignore"):
        return bool(abs(theirs @ ours) > _LEAST_LIKENESS * np.linalg.norm(theirs) * np.linalg.norm(ours))


def _scaled_to_fit(tensor: Array, weight: Array) -> Iterator[Array]:
    """As it is; times one factor; and times one for each index of the first dim, or of the last."""
    tensor = tensor.astype(np.float32, copy=False)
    yield tensor
    dims = tuple(range(weight.ndim))
    for over in dict.fromkeys((dims, dims[1:], dims[:-1])):
        if math.prod(weight.shape[dim] for dim in over) > 4:  # fewer would fit anything
            with np.errstate(all="ignore"):
                factors = (tensor * weight).sum(over, keepdims=True) / np.square(tensor).sum(over, keepdims=True)
                yield tensor * np.nan_to_num(factors, posinf=0, neginf=0)
