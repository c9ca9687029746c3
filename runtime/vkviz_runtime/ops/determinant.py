"""The determinant, by elimination with row exchanges."""

import math

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Formula
from vkviz_runtime.ops.factories import Arange, Full
from vkviz_runtime.ops.functions import Abs, Equal, MulAdd, Where
from vkviz_runtime.ops.indexing import Gather
from vkviz_runtime.ops.operator import FLOATS, Case, operator
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.sorting import Extreme
from vkviz_runtime.ops.strided import Expand, Narrow

_LARGEST_MATRIX = 256  # rows, each of which takes a dozen dispatches


@operator("determinant", FLOATS[:1], Case((2, 3, 3)))
class Determinant(Composite):
    """Of each square matrix in the last two dims."""

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(len(x.shape) >= 2 and x.shape[-1] == x.shape[-2], f"{list(x.shape)} does not end in square matrices")
        require(x.dtype.is_float, f"it takes floats, not {x.dtype}")
        size, batch = x.shape[-1], math.prod(x.shape[:-2])
        require(size <= _LARGEST_MATRIX, f"it takes up to {_LARGEST_MATRIX} rows, not {size:,}")
        share = Formula("b == 0 ? 0.0 : divide(a, b)", lambda a, b: np.where(b == 0, 0, a / b), x.dtype)
        signed = Formula("c == 0 ? a * b : -a * b", lambda a, b, c: np.where(c == 0, a * b, -a * b), x.dtype)
        rest, product = do.reshape(x, batch, size, size), do(Full(1, (batch, 1, 1), x.dtype))
        for left in range(size, 0, -1):
            first, others = Narrow(2, 0, 1), Narrow(2, 1, left - 1)
            chosen = do(Extreme(1, keep=True, gives="position"), do(Abs(), do(first, rest)))
            pivot_row = do(Gather(1), rest, do(Expand((batch, 1, left)), chosen))
            pivot = do(first, pivot_row)
            product = do(signed, product, pivot, chosen)
            if left > 1:
                is_chosen = do(Equal(), do.reshape(do(Arange(left, 1)), left - 1, 1), chosen)
                below = do(Where(), is_chosen, do(Narrow(1, 0, 1), rest), do(Narrow(1, 1, left - 1), rest))
                rest = do(MulAdd(-1), do(others, below), do(share, do(first, below), pivot), do(others, pivot_row))
        return do.reshape(product, *x.shape[:-2])
