"""Judging quantised runs: a tie is no fault, and a wrong code, scale or zero point is."""

import json
from dataclasses import replace

import numpy as np
import planted_faults
import pytest

import vkviz
from planting import errors
from support import DATA, arrays, normal
from vkviz.cli.commands import execute
from vkviz.debug.compare.judging import judge
from vkviz.debug.expecting import judge_outputs
from vkviz.debug.outputs import OutputMatch
from vkviz.debug.values import requantised
from vkviz_runtime.graph import Weight
from vkviz_runtime.ops.operator import listed

QUANTISED = DATA / "quantised"


def opened(name):
    return vkviz.Session(
        vkviz.load(QUANTISED / name / "model.pte"), inputs=arrays(QUANTISED / name / "inputs.npz"), device="reference"
    )


def edited(session, name, array):
    """All tensors of a run in which one came out otherwise."""
    session.edit(name, array.astype(session.tensor(name).dtype))
    session.outputs()
    tensors = dict(session.written())
    session.undo_edits()
    session.outputs()
    return tensors


def call_of(session, node):
    session.outputs()
    operands = [name and session.tensor(name) for name in node.inputs]
    operator = session.plan.inference.operators[node.name]
    return planted_faults.Call(operator, operands, session.tensor(node.outputs[0]), np.random.default_rng(0))


def verdicts(session, tensors):
    """With all tensors, with the outputs alone, and by `run --expect`."""
    values = session.graph.output_values
    outputs = {value: tensors[value] for value in values.values()}
    expected = {port: tensors[value] for port, value in values.items()}
    (agreement,) = judge_outputs(session, session.outputs(), expected).values()
    expecting = OutputMatch("", agreement, None).verdict
    return *(judge(session, each, "the run").findings.verdict for each in (tensors, outputs)), expecting


def chain_of_quantisers(last="dequantize"):
    graph = vkviz.Graph()
    x = normal(24, 32)
    x[::4, ::8] = (np.rint(x[::4, ::8] * 32) + 0.5) / 32
    value, scale = graph.input("x", example=x), 1 / 32
    for layer in range(3):
        codes = value.quantize(scale, 0, dtype="int8", name=f"codes_{layer}")
        if layer < 2 or last == "dequantize":
            value = codes.dequantize_blocks(scale, 0)
        if layer < 2:
            value = value @ graph.random((32, 32), std=0.18)
    graph.output(value if last == "dequantize" else codes)
    return graph, x


@pytest.mark.parametrize("last", ["dequantize", "quantize"])
def test_ties_that_round_the_other_way_are_no_fault_however_far_they_spread(last):
    graph, x = chain_of_quantisers(last)
    with vkviz.Session(graph, device="reference") as session:
        right = session.run()["output_0"]
        tensors = edited(session, "codes_0", np.floor(x * 32 + 0.5).clip(-128, 127))
        assert (tensors[session.graph.outputs[0].value] != right).sum() > 10
        assert verdicts(session, tensors) == ("clean", "incomplete", "incomplete")  # a fault may be as large
        assert verdicts(session, edited(session, "codes_0", np.floor(x * 32).clip(-128, 127))) == (
            "faulty",
            "faulty",
            "faulty",
        )


def test_a_tie_that_does_not_spread_is_clean_however_large_its_step():
    graph, x = vkviz.Graph(), np.arange(-32, 32, dtype=np.float32) / 4
    graph.output(graph.input("x", example=x).quantize(1.0, 0, dtype="int8").dequantize_blocks(1.0, 0, name="y"))
    with vkviz.Session(graph, device="reference") as session:
        assert verdicts(session, {"y": np.floor(x + 0.5)}) == ("clean", "clean", "clean")
        for wrong in np.floor(x + 0.75), np.rint(x) + 2 * (x == 0.5):
            assert verdicts(session, {"y": wrong}) == ("faulty", "faulty", "faulty")


def test_a_tie_moves_an_output_only_by_whole_steps():
    with vkviz.Session(chain_of_quantisers()[0], device="reference") as session:
        name = session.graph.outputs[0].value
        output = session.run()["output_0"].copy()
        output[0, 0] += 0.4 / 32
        assert errors(judge(session, {name: output}, "the run").findings) == [(name, "wrong-values")]


def test_an_exact_tie_inside_a_fused_operator_may_go_either_way():
    with opened("int8_inverted_residual") as session:
        node = session.graph.nodes_by_name["q8ta_conv2d_pw_0"]
        call = call_of(session, node)
        coding = call.coding
        exact = coding.results[0].unrounded(listed(coding.twin(*coding.real_operands(call.wide)))[0])
        from_tie = np.where((exact > -128) & (exact < 127), np.abs(exact % 1 - 0.5), 1)
        bias, place = node.inputs[-1], np.unravel_index(from_tie.argmin(), exact.shape)
        moved = session.tensor(bias).copy()
        moved[place[1]] += (0.5 - exact[place] % 1) * np.ravel(coding.results[0].scales)[0]
    constants = {**session.graph.constants, bias: Weight.of(moved.astype(np.float32))}
    graph = replace(session.graph, constants=constants)
    with vkviz.Session(graph, inputs=session.inputs, device="reference") as session:
        session.outputs()
        for code in np.floor(exact[place]), np.ceil(exact[place]):
            codes = session.tensor(node.name).copy()
            codes[place] = code
            assert verdicts(session, edited(session, node.name, codes)) == ("clean", "clean", "clean")


@pytest.mark.parametrize("fault", ["wrong code", "wrong scale", "wrong zero point", "truncated codes"])
@pytest.mark.parametrize("name", ["int8_inverted_residual", "dynamic_8da4w"])
def test_a_planted_fault_is_blamed_on_its_node(name, fault):
    with opened(name) as session:
        inference = session.plan.inference
        for node in [each for each in session.graph.nodes if any(requantised(inference, each))][1:3]:
            if (wrong := planted_faults.FAULTS[fault](call_of(session, node))) is not None:
                found = judge(session, edited(session, node.name, wrong), "the run").findings
                assert errors(found) == [(node.name, "wrong-values")]


def test_a_runtime_need_not_round_the_input_of_a_dynamic_linear():
    with opened("dynamic_8da4w") as session:
        node = session.graph.nodes_by_name["linear_dq8ca_q4gsw_1"]
        call = call_of(session, node)
        _, *others = call.coding.real_operands(call.wide)
        finer = listed(call.coding.twin(call.wide[0], *others))[0]
        assert judge(session, edited(session, node.name, finer), "the run").findings.verdict == "clean"
        found = judge(session, edited(session, node.name, finer * 1.01), "the run").findings
        assert errors(found) == [(node.name, "wrong-values")]


def findings_against(tmp_path, command, option, change=lambda right, ours: right):
    folder = QUANTISED / "per_tensor_dynamic_int8"
    with opened(folder.name) as session:
        np.savez(
            tmp_path / "a.npz", output_0=change(arrays(folder / "expected.npz")["output_0"], session.run()["output_0"])
        )
    given = ["--inputs", str(folder / "inputs.npz"), option, str(tmp_path / "a.npz")]
    status, printed, _ = execute([command, str(folder / "model.pte"), *given, "--device", "reference", "--json"])
    assert status == 1
    return [(each["node"], each["kind"]) for each in json.loads(printed)["findings"]]


@pytest.mark.parametrize(("command", "option"), [("compare", "--against"), ("run", "--expect")])
def test_the_float_models_outputs_are_blamed_on_the_quantiser(command, option, tmp_path):
    assert findings_against(tmp_path, command, option) == [("dequantize_per_channel_0", "precision")]


@pytest.mark.parametrize(
    "change",
    [
        lambda right, ours: ours * 1.008,
        lambda right, ours: ours + 0.05 * (np.arange(12) == 5)[:, None],
        lambda right, ours: ours * (1 + 5e-4 * normal(12, 16)),
        lambda right, ours: right * (1 + 0.05 * normal(12, 16)),
    ],
    ids=["a factor", "one row", "too little noise", "too much noise"],
)
def test_a_wrong_run_is_not_taken_for_the_float_models(change, tmp_path):
    assert findings_against(tmp_path, "compare", "--against", change) == [("linear_1", "wrong-values")]


@pytest.mark.parametrize("name", ["int8_inverted_residual", "dynamic_8da4w"])
def test_a_dump_is_judged_by_itself(name, tmp_path):
    folder = QUANTISED / name
    given = ["--inputs", str(folder / "inputs.npz"), "--device", "reference", "-o", str(tmp_path / "dump.npz")]
    assert execute(["dump", str(folder / "model.pte"), *given]).status == 0
    assert execute(["compare", str(tmp_path / "dump.npz")]).status == 0
    from_dump = execute(["quantisation", str(tmp_path / "dump.npz"), "--json"]).stdout
    with opened(name) as session:
        assert json.loads(from_dump)["snr"] == pytest.approx(session.quantisation().snr)
