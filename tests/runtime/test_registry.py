"""Operator x storage x packing x type, against the reference. With --everything, the whole product."""

import itertools
import zlib

import numpy as np
import pytest

from support import LAYOUTS, Calls, example
from vkviz_runtime.ops import REGISTRY, Operator
from vkviz_runtime.ops.composite import Composite
from vkviz_runtime.ops.elementwise import Elementwise
from vkviz_runtime.ops.integer_products import IntegerConvolution, IntegerMatMul
from vkviz_runtime.ops.operator import evaluate, listed, operator, widened
from vkviz_runtime.ops.quantized_linear import DynamicLinear
from vkviz_runtime.ops.reductions import Reduction
from vkviz_runtime.ops.static_int8 import StaticInt8
from vkviz_runtime.tensor import Layout, Packing, Storage, TensorSpec

DERIVED = Composite | Elementwise | Reduction | StaticInt8 | IntegerMatMul | IntegerConvolution | DynamicLinear
# Long recipes of operators that are tested here. Their references meet onnxruntime's or ONNX's answers.
SLOW_TO_COMPILE = """
    activated block_gather causal_convolution channels_last codebook_linear decay_and_rate embedding_norm gated_rms_norm
    experts geglu linear_attention matmul_batch_second multi_head_attention quick_gelu rotary_at scaled_embedding_norm
    scaled_self_attention self_attention skip_group_norm skip_norm
    compress count_ngrams deformable_convolution determinant forest fourier framed_fourier hardmax impute look_up
    lp_pool lp_normalize mark_positions max_unpool multinomial negative_log_likelihood optimiser_step pick_features
    reverse_sequences roi_max_pool scatter_mean sum_blocks unique write_from
"""
MIXED = None  # a random layout for each operand, fed as inputs instead of constants


def combinations(declared, random, everything):
    """Each costs lavapipe a compilation, so by default they are dealt until each case and type has come up.

    An operator with a shader of its own also meets each storage, and a mix of layouts.
    """
    choices = [declared.cases, declared.dtypes, [*LAYOUTS, MIXED]]
    if everything:
        return itertools.product(*choices)
    is_derived = issubclass(declared, DERIVED) and declared.kind not in ("add", "sum")
    if not is_derived:
        choices[-1] = [*(Layout(storage, next(shuffled_rounds(list(Packing), random))) for storage in Storage), MIXED]
    count = max(len(declared.cases), len(declared.dtypes), 0 if is_derived else len(choices[-1]))
    return zip(*(itertools.islice(shuffled_rounds(each, random), count) for each in choices), strict=True)


def shuffled_rounds(items, random):
    while True:
        yield from (items[index] for index in random.permutation(len(items)))


@pytest.mark.parametrize("kind", [kind for kind in REGISTRY if kind != "custom"])  # that is whatever its shader is
def test_operator_agrees_with_its_reference(kind, request):
    declared = REGISTRY[kind]
    assert declared.cases
    is_left_out = issubclass(declared, DERIVED) and kind not in ("add", "sum") and zlib.crc32(kind.encode()) % 4
    if (is_left_out or kind in SLOW_TO_COMPILE.split()) and not request.config.getoption("everything"):
        pytest.skip("it runs with --everything")
    random = np.random.default_rng(zlib.crc32(kind.encode()))
    calls = Calls()
    for case, dtype, layout in combinations(declared, random, request.config.getoption("everything")):
        operands = [example(operand, dtype, random) for operand in case.operands]
        if layout is MIXED:
            mixed = [LAYOUTS[each] for each in random.integers(len(LAYOUTS), size=len(operands) + 1)]
            calls.add(kind, *operands, layout=mixed.pop(), operand_layouts=mixed, as_inputs=True, **case.attributes)
        else:
            calls.add(kind, *operands, layout=layout, **case.attributes)
    calls.check()


def test_an_operator_must_declare_its_rounding():
    methods = dict.fromkeys(("infer", "reference", "lower"), print)
    with pytest.raises(TypeError, match="does not declare round_off"):
        operator("careless", ())(type("Careless", (Operator,), methods))


@pytest.mark.parametrize("kind", [kind for kind in REGISTRY if kind != "custom"])
def test_an_operator_is_declared_exact_if_and_only_if_it_makes_no_new_digits(kind):
    """A float64 result of float32 operands fits float32 again only if nothing was computed."""
    random, declared = np.random.default_rng(0), REGISTRY[kind]
    for case in declared.cases:
        operands = [example(operand, declared.dtypes[0], random) for operand in case.operands]
        specs = [None if each is None else TensorSpec.of(each) for each in operands]
        node = declared(**case.attributes)
        wide = [spec and widened(each, spec) for each, spec in zip(operands, specs, strict=True)]
        results = [each for each in evaluate(node, wide, listed(node.infer(*specs))) if each.dtype.kind == "f"]
        has_new_digits = any(not np.array_equal(each, each.astype(np.float32), equal_nan=True) for each in results)
        rounding = node.round_off(*specs)
        if has_new_digits and any(each and each.dtype.is_float for each in specs):
            assert not rounding.is_exact, case.attributes
        if results and all(
            np.isin(each, np.concatenate([[0], *(x.ravel() for x in wide if x is not None)])).all() for each in results
        ):
            assert rounding.is_exact, case.attributes
