"""What quantised operators declare of their codes, against their references."""

import numpy as np
import pytest

from support import example
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.operator import evaluate, listed, widened
from vkviz_runtime.tensor import TensorSpec
from vkviz_runtime.tensor.quantisation import BitFields, Quantisation


@pytest.mark.parametrize("kind", [kind for kind, declared in REGISTRY.items() if declared.is_quantised()])
def test_the_float_twin_between_its_roundings_is_the_reference(kind):
    random, declared = np.random.default_rng(0), REGISTRY[kind]
    for case in declared.cases:
        operands = [example(operand, declared.dtypes[0], random) for operand in case.operands]
        specs = [None if each is None else TensorSpec.of(each) for each in operands]
        operator = declared(**case.attributes)
        wide = [spec and widened(each, spec) for each, spec in zip(operands, specs, strict=True)]
        if coding := operator.coding(*wide):
            results = coding.coded_results(listed(coding.twin(*coding.real_operands(wide))))
            for got, expected in zip(results, evaluate(operator, wide, listed(operator.infer(*specs))), strict=True):
                assert np.shape(got) == expected.shape, case.attributes
                is_equal = np.isclose(got, expected, 1e-5, 1e-6 * np.abs(expected).max(initial=0))
                assert (is_equal | (np.abs(got - expected) == 1)).all(), case.attributes
                assert (~is_equal).sum() <= got.size / 50, case.attributes  # a tie may go either way


def test_nibbles_and_groups():
    fields = BitFields(4, low_first=False, offset=8)
    quantisation = Quantisation(np.array([[0.5, 2], [1, 4], [9, 9]]), 1, -8, 7, (1, 2), fields)  # with a row of padding
    codes = quantisation.codes(np.array([[0x0F, 0x89], [0x7A, 0x88]], np.uint8))
    assert codes.tolist() == [[-8, 7, 0, 1], [-1, 2, 0, 0]]
    assert quantisation.real(codes).tolist() == [[-4.5, 3, -2, 0], [-2, 1, -4, -4]]
    assert (quantisation.rounded(quantisation.real(codes) + 0.2) == codes).all()
