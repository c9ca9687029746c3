"""Every operator, in every storage, packing and type, against its reference."""

import zlib

import numpy as np
import pytest

from support import LAYOUTS, Calls
from vkviz_runtime.graph import DType
from vkviz_runtime.ops import REGISTRY


def example(operand, dtype, random):
    if operand is None:
        return None
    dtype = operand.dtype or dtype
    if dtype is DType.BOOL:
        return np.asarray(random.random(operand.shape) < 0.5)
    if dtype.is_float:
        return np.asarray(random.uniform(operand.low, operand.high, operand.shape), dtype)
    return np.asarray(random.integers(np.ceil(operand.low), np.ceil(operand.high), operand.shape), dtype)


@pytest.mark.parametrize("kind", REGISTRY)
def test_operator_agrees_with_its_reference(kind):
    declared = REGISTRY[kind]
    assert declared.cases
    random = np.random.default_rng(zlib.crc32(kind.encode()))
    calls = Calls()
    for dtype in declared.dtypes:
        for case in declared.cases:
            operands = [example(operand, dtype, random) for operand in case.operands]
            for layout in LAYOUTS:
                calls.add(kind, *operands, layout=layout, **case.attributes)
            mixed = [LAYOUTS[each] for each in random.integers(len(LAYOUTS), size=len(operands) + 1)]
            calls.add(kind, *operands, layout=mixed.pop(), operand_layouts=mixed, as_inputs=True, **case.attributes)
    calls.check()
