"""The device holds int64 in 32 bits. Operators that total many terms check here that a result still fits."""

from collections.abc import Callable

from vkviz_runtime.ops.elementwise import apply_formula
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.tensor import DType, Tensor
from vkviz_runtime.tensor.types import value_range


def may_outgrow(out: Tensor, term: DType, count: int, *, is_product: bool) -> bool:
    """Whether a total of so many terms needs the check. An int32 wraps, as it does in PyTorch."""
    largest = max(map(abs, value_range(term)))
    return out.dtype is DType.INT64 and (largest > 1 if is_product else count * largest >= 2**31)


def lower_checked(to: Lowering, lower: Callable[[Tensor], None], out: Tensor) -> None:
    """`lower` computes in the type of the tensor that it fills. It runs in integers, and in floats as a check."""
    wrapped, estimate = to.scratch("wrapped", out.shape, DType.INT32), to.scratch("estimate", out.shape)
    lower(wrapped)
    lower(estimate)
    apply_formula(to, "a", False, {"a": wrapped, "b": estimate}, out, {}, estimate="b")
