"""Pieces that many shape rules share."""

from collections.abc import Iterable
from itertools import zip_longest

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.tensor import DType, Shape, TensorSpec

_PROMOTION_ORDER = {dtype: place for place, dtype in enumerate(DType)}


def require(condition: object, reason: str) -> None:
    if not condition:
        raise RejectedError(reason)


def require_float(*specs: TensorSpec | None) -> None:
    for spec in specs:
        if spec is not None and not spec.dtype.is_float:
            raise RejectedError(f"it takes floats, not {spec.dtype}")


def require_shape(role: str, spec: TensorSpec | None, shape: Shape) -> None:
    if spec is not None and spec.shape != shape:
        raise RejectedError(f"its {role} has shape {list(spec.shape)}, but the input needs {list(shape)}")


def wrap_dim(dim: int, rank: int) -> int:
    """A dim counted from the front. As in PyTorch, a scalar takes 0 and -1."""
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise RejectedError(f"dim {dim} is out of range for a tensor of rank {rank}")
    return dim % max(rank, 1)


def wrap_dims(dims: Iterable[int], rank: int) -> list[int]:
    wrapped = [wrap_dim(dim, rank) for dim in dims]
    if len(set(wrapped)) < len(wrapped):
        raise RejectedError(f"the dims {wrapped} name one dim twice")
    return wrapped


def with_size(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise RejectedError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(distinct.pop() if distinct else 1)
    return tuple(reversed(result))


def promote(*specs: TensorSpec) -> DType:
    """PyTorch's rule: a scalar counts only if it is of a higher category (bool, integer, float) than all the rest."""

    def weight(spec: TensorSpec) -> tuple[bool, bool, bool, int]:
        return spec.dtype.is_float, spec.dtype is not DType.BOOL, spec.rank > 0, _PROMOTION_ORDER[spec.dtype]

    winner = max(specs, key=weight)
    peers = {spec.dtype for spec in specs if (spec.rank > 0) == (winner.rank > 0)}
    if winner.dtype is DType.FLOAT16 and DType.BFLOAT16 in peers:
        return DType.FLOAT32
    return DType.INT16 if winner.dtype is DType.INT8 and DType.UINT8 in peers else winner.dtype
