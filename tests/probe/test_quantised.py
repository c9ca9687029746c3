"""Quantised models, on the tensors that ExecuTorch 1.4.1's runner gave and on the stand-in."""

import dataclasses

import numpy as np
import pytest

import vkviz
from support import DATA, arrays
from vkviz.debug.probe import probe, tap
from vkviz.debug.probe.cut import cut_pte
from vkviz.debug.probe.sizes import usual_sizes

QUANTISED = DATA / "quantised"


def opened(case):
    graph = vkviz.load(QUANTISED / case / "model.pte")
    return vkviz.Session(graph, device="reference", inputs=arrays(QUANTISED / case / "inputs.npz"))


def blamed(result):
    return [(each.severity.value, each.node) for each in result.findings]


# In the second, one row is zeros and one is faint. In the third, the runner does not quantise its single row.
@pytest.mark.parametrize("case", ["int8_inverted_residual", "dynamic_8da4w", "8da4w_one_row"])
def test_a_right_runner_is_clean(replayed, case):
    result = replayed(case, sizes=[])
    assert (result.verdict, result.findings) == ("clean", [])


def test_the_linear_with_too_many_rows_is_named_with_its_cause(replayed):
    first, second = replayed("long_prefill_8da4w").findings
    assert (first.severity, first.node, second.node) == ("error", "linear_dq8ca_q4gsw_0", "linear_dq8ca_q4gsw_1")
    assert "row sums" in first.message
    assert "at most 64 rows" in first.advice


def test_a_scale_or_a_code_that_is_slightly_off_is_named(replayed):
    def one_higher(codes):
        return np.where(np.arange(codes.shape[-1]) == 3, np.minimum(codes, 126) + 1, codes)

    scales = replayed("dynamic_8da4w", {"choose_qparams_affine_0": lambda scales: scales * 1.01}, sizes=[])
    assert blamed(scales)[0] == ("error", "choose_qparams_affine_0")
    assert blamed(replayed("int8_inverted_residual", {"q8ta_add_0": one_higher}))[0] == ("error", "q8ta_add_0")


def test_a_layers_width_is_not_taken_for_a_dim_that_varies():
    assert {size for sizes in usual_sizes(opened("dynamic_8da4w")) for size in sizes.items()} == {
        ("input_0.1", length) for length in (9, 2, 1)
    }


def test_codes_in_blocks_are_tapped_as_floats_and_come_back_as_codes(in_process):
    """The stand-in aborts on an output in blocks, as the real runner does."""
    tensors, recorded = (
        tap(opened("int8_inverted_residual"), in_process([])),
        arrays(DATA / "probe" / "int8_inverted_residual.npz"),
    )
    assert tensors.keys() == recorded.keys() - {"input_0"}
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor, recorded[name], strict=True)


def test_an_abort_between_int8_layers_is_found_and_the_layers_before_it_are_judged(in_process):
    result = probe(opened("int8_inverted_residual"), in_process(["abort:q8ta_add_0"]))
    assert blamed(result) == [("error", "q8ta_add_0")]
    assert "Tapped 5 tensors up to q8ta_conv2d_pw_1." in result.tried


def test_a_part_between_int8_layers_takes_and_gives_its_codes_as_floats(tmp_path):
    cut_pte(opened("int8_inverted_residual"), "q8ta_add_0", "q8ta_add_0", tmp_path / "part.pte")
    kinds = [node.kind for node in vkviz.load(tmp_path / "part.pte").nodes]
    assert kinds == ["quantize", "quantize", "int8_add", "dequantize_blocks"]
    right = arrays(DATA / "probe" / "int8_inverted_residual.npz")["q8ta_add_0"].astype(np.float32)
    assert (tmp_path / "part.expected-0.bin").read_bytes() == right.tobytes()


def test_the_float_models_outputs_are_laid_on_the_quantiser(in_process):
    session = opened("int8_convolutions")
    (finding,) = probe(session, in_process([]), expect=QUANTISED / "int8_convolutions" / "expected_float.npz").findings
    assert finding.kind == "precision"
    assert finding.node in session.graph.nodes_by_name
    right = arrays(QUANTISED / "int8_convolutions" / "expected.npz")["output_0"]
    (other,) = probe(session, in_process([]), expect={"output_0": right * 1.5}).findings
    assert (other.kind, other.node) == ("wrong-values", "")


def test_a_step_of_a_quantiser_that_vkviz_cannot_follow_is_neither_a_fault_nor_clean(in_process):
    known = opened("int8_linear")
    nodes = [dataclasses.replace(node, kind=None) if node.kind == "int8_linear" else node for node in known.graph.nodes]
    graph = dataclasses.replace(known.graph, nodes=tuple(nodes))
    session = vkviz.Session(graph, device="reference", inputs=known.inputs)
    right = arrays(QUANTISED / "int8_linear" / "expected.npz")["output_0"]
    near, far = (probe(session, in_process([]), expect={"output_0": right * factor}) for factor in (1.005, 1.2))
    assert (near.verdict, near.findings) == ("incomplete", [])
    assert any("cannot be told from rounding" in each for each in near.findings.unjudged)
    assert blamed(far) == [("error", "")]
