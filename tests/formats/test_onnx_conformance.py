"""The onnx package's own node tests, through a Session on Vulkan. A seeded sample, or all with --everything."""

import zlib
from fnmatch import fnmatch

import onnx
import pytest
from onnx_node_tests import check, numeric_cases

import vkviz
from support import DATA

COMMON = set((DATA / "onnx_operators.txt").read_text().split())
PLAIN_TYPES = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "FLOAT16", "INT32", "INT64", "BOOL")}
ONE_IN = 16

# docs/formats.md says why.
REFUSED = ["image_decoder_*", "pack_uint32_axis*", "unpack_uint32_axis*", "bitcast_float64_to_int64"]
DIFFERS = [
    "logsoftmax_small_log_probability_*_expanded*",
    "basic_deform_conv_with_padding",
    "bernoulli*",
    "attention_4d_causal_fp16*",
    "dft_inverse",
    "dft_inverse_opset19",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
]


def is_common(case):
    graph = case.model.graph
    has_plain_types = all(port.type.tensor_type.elem_type in PLAIN_TYPES for port in [*graph.input, *graph.output])
    return has_plain_types and all(node.op_type in COMMON for node in graph.node)


def marks(case):
    return [
        pytest.mark.xfail(raises=error)
        for patterns, error in ((REFUSED, (vkviz.InputError, vkviz.LimitError)), (DIFFERS, AssertionError))
        if any(fnmatch(case.name, f"test_{pattern}") for pattern in patterns)
    ]


def pytest_generate_tests(metafunc):
    """The sample takes rare operators on the reference, to which the registry's tests hold their shaders."""
    everything = metafunc.config.getoption("everything")
    cases = [case for case in numeric_cases() if everything or zlib.crc32(case.name.encode()) % ONE_IN == 0]
    devices = [None if everything or is_common(case) else "reference" for case in cases]
    runs = [pytest.param(case, on, id=case.name, marks=marks(case)) for case, on in zip(cases, devices, strict=True)]
    metafunc.parametrize(("case", "device"), runs)


@pytest.mark.usefixtures("one_in_three")
def test_node(case, device):
    check(case, device)
