"""The elements of a tensor that one can jump to. Each function gives an offset in row-major order."""

import numpy as np

from vkviz.debug.inputs import checked_index, typed_number
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import is_saturated


def highest(array: Array) -> int:
    return int(np.where(np.isnan(array), -np.inf, array).argmax())


def lowest(array: Array) -> int:
    return int(np.where(np.isnan(array), np.inf, array).argmin())


def first_odd(array: Array) -> int:
    for find in (np.isnan, np.isinf, is_saturated):
        if (found := find(array)).any():
            return int(found.argmax())
    raise InputError("This tensor has no NaN, no infinity and no saturated value.")


def worst(difference: Array) -> int:
    """A NaN on one side alone is the worst of all."""
    if not difference.any():
        raise InputError("No element differs.")
    return int(np.abs(difference).argmax())


def typed(text: str, array: Array) -> int:
    index = [typed_number(word) for word in text.strip("[]() ").replace(",", " ").split()]
    if not all(isinstance(each, int) for each in index):
        raise InputError(f"an index is whole numbers, unlike {text!r}")
    element = checked_index("this tensor", [int(each) for each in index], array.shape)
    return int(np.ravel_multi_index(element, array.shape)) if element else 0
