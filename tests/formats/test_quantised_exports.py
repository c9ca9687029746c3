"""Quantised exports of ExecuTorch, against what PyTorch's quantised modules gave."""

import numpy as np
import pytest

import vkviz
from support import DATA, arrays, assert_close, check_calls

QUANTISED = DATA / "quantised"
OF_THE_FLOAT_MODEL = "per_tensor_dynamic_int8"  # its expected.npz is that
CASES = sorted({path.name for path in QUANTISED.iterdir()} - {OF_THE_FLOAT_MODEL})
ALWAYS_ON_VULKAN = ("int8_inverted_residual", "dynamic_8da4w")


def devices_for(name, request):
    return ["reference", None] if name in ALWAYS_ON_VULKAN or request.config.getoption("everything") else ["reference"]


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_pytorch_does(name, request):
    graph = vkviz.load(QUANTISED / name / "model.pte")
    is_half = name == "weight_only_int8"
    for device in devices_for(name, request):
        with vkviz.Session(graph, device=device) as session:
            check_calls(session, QUANTISED / name, tolerance=2**-10 if is_half else 1e-5)


def test_the_health_of_a_tensor_in_blocks_leaves_out_its_padding(request):
    folder = QUANTISED / "int8_convolutions"
    for device in devices_for(folder.name, request):
        with vkviz.Session(vkviz.load(folder / "model.pte"), device=device) as session:
            session.run(arrays(folder / "inputs.npz"))
            health, codes = session.health()["quantize_per_tensor_0"], session.tensor("quantize_per_tensor_0")
            assert_close(health[:3], (codes.min(), codes.max(), codes.mean()))


def test_weights_that_the_file_dequantises_by_itself(request):
    """The exporter dropped the quantisers of the activations, so only the weights are rounded."""
    folder = QUANTISED / OF_THE_FLOAT_MODEL
    graph, inputs = vkviz.load(folder / "model.pte"), arrays(folder / "inputs.npz")
    constants = [graph.constants[f"constant_{number}"].read() for number in range(6)]
    first, second = constants[4] * constants[0][:, np.newaxis], constants[5] * constants[2][:, np.newaxis]
    for device in devices_for(OF_THE_FLOAT_MODEL, request):
        with vkviz.Session(graph, device=device) as session:
            assert_close(session.run(inputs)["output_0"], np.maximum(inputs["input_0"] @ first.T, 0) @ second.T)


def test_the_cases_have_every_quantised_operator_of_the_backend():
    used = {node.op for name in CASES for node in vkviz.load(QUANTISED / name / "model.pte").nodes}
    listed = (DATA / "corpus" / "executorch_vulkan_operators.txt").read_text().split()
    assert {name for name in listed if "q8ta" in name or "dq8ca" in name} - used == set()


def test_activations_stay_in_the_files_blocks():
    with vkviz.Session(vkviz.load(QUANTISED / "int8_inverted_residual" / "model.pte"), device="reference") as session:
        value = session.plan.trace.values["q8ta_conv2d_0"]
        assert str(value.tensor.layout) == "buffer, channels-packed in 4W4C blocks"
        assert session.plan.trace.resources[value.resource].nbytes == value.tensor.layout.stored_count(
            value.tensor.shape
        )
