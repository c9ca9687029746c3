"""The onnx package's own node tests, through a Session on Vulkan. A seeded sample, or all with --everything."""

import functools
import itertools
import warnings
import zlib

import numpy as np
import onnx
import pytest

import vkviz
from support import DATA

CORE = set((DATA / "onnx_operators.txt").read_text().split())
TYPES = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "FLOAT16", "INT32", "INT64", "BOOL")}
ONE_IN = 16

DIFFERS = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what ceil_mode adds as padding, where PyTorch, whose exports rely on this operator, does not"
    ),
    "test_attention_4d_causal_fp16_expanded": "it allows two float16 steps, and rounding in another order takes more",
    **{
        f"test_logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{version}": (
            "its graph stores a sum that rounds to 1 in the declared type, and expects that sum's exact logarithm"
        )
        for dtype, axis, version in itertools.product(("float16", "float32"), (0, 1, -1), ("", "_ver18"))
    },
}


@functools.cache
def all_cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        return collect_testcases(None)


def uses_only(case, operators):
    graph = case.model.graph
    has_plain_types = all(port.type.tensor_type.elem_type in TYPES for port in [*graph.input, *graph.output])
    return has_plain_types and all(node.op_type in operators for node in graph.node)


def pytest_generate_tests(metafunc):
    cases = [case for case in all_cases() if uses_only(case, CORE)]
    if not metafunc.config.getoption("everything"):
        cases = [case for case in cases if zlib.crc32(case.name.encode()) % ONE_IN == 0]
    marks = {name: [pytest.mark.xfail(reason=reason, raises=AssertionError)] for name, reason in DIFFERS.items()}
    metafunc.parametrize("case", [pytest.param(case, id=case.name, marks=marks.get(case.name, [])) for case in cases])


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case, folder, **options):
    onnx.save(case.model, folder / "model.onnx")
    graph = vkviz.load(folder / "model.onnx")
    with vkviz.Session(graph, **options) as session:
        for inputs, expected in case.data_sets:
            outputs = session.run({port.name: as_array(each) for port, each in zip(graph.inputs, inputs, strict=True)})
            for got, wanted in zip(outputs.values(), expected, strict=True):
                np.testing.assert_allclose(got, as_array(wanted), case.rtol, case.atol, strict=True)


def test_node(case, tmp_path):
    check(case, tmp_path)
