"""Costs, totals and traces. Nothing here depends on how long anything takes."""

import json
from itertools import pairwise

import numpy as np
import pytest

import vkviz
from support import CORPUS, arrays
from vkviz.debug.compare.baselines import open_baseline
from vkviz.debug.profiling import Cost, Peaks, Profile, device_peaks, node_cost, peaks, profile, profile_of
from vkviz.debug.profiling.export import write_trace
from vkviz.debug.profiling.tables import Grouping, lines

BLOCK = CORPUS / "first_block" / "model.pte"
QUICKLY = 1e-6  # seconds


@pytest.fixture(scope="module")
def two_runs():
    with vkviz.Session(vkviz.load(BLOCK)) as session:
        own = profile(session, QUICKLY)
        session.configure(precision=None, storage="buffer", packing="width")
        return own, profile(session, QUICKLY)


@pytest.mark.parametrize("storage", ["buffer", "texture3d"])
def test_costs_are_those_of_the_mathematics(storage):
    graph = vkviz.Graph(storage=storage, packing="channels")
    x = graph.input("x", (2, 3, 9, 8))
    wide = x.convolution(graph.random((8, 3, 3, 3)), name="convolution")
    wide = wide.convolution(graph.random((8, 1, 2, 2)), groups=8, name="depthwise")
    product = wide.matmul(graph.random((5, 4)), name="product")
    graph.output(product.tanh(name="tanh").slice((1,), (2,), dims=(0,), name="part"))
    with vkviz.Session(graph) as session:
        costs = {node.name: node_cost(session.plan, node) for node in session.graph.nodes}
    assert costs == {
        "convolution": Cost(4 * (432 + 216 + 672), 2 * 672 * 27),
        "depthwise": Cost(4 * (672 + 32 + 480), 2 * 480 * 4),
        "product": Cost(4 * (480 + 20 + 384), 2 * 384 * 5),
        "tanh": Cost(4 * 2 * 384, 384),
        "part": Cost(4 * 2 * 192, 0),
    }


def test_every_grouping_adds_up(two_runs):
    measured, _ = two_runs
    each = lines(measured, Grouping.DISPATCH)
    assert [line.name for line in each] == [dispatch.node for dispatch in measured.gpu_ms]
    for grouping in (Grouping.NODE, Grouping.OPERATOR):
        totals = lines(measured, grouping)
        assert len(totals) < len(each)
        assert sum(line.share for line in totals) == pytest.approx(1)
        assert sum(line.cost.nbytes for line in totals) == sum(line.cost.nbytes for line in each)


def test_only_textures_need_layout_changes(two_runs):
    changes = {line.name: len(line.dispatches) for line in lines(two_runs[0], Grouping.LAYOUT)}
    assert changes == {"buffer·W → texture3d·C": 2, "texture3d·C → buffer·W": 2}
    assert lines(two_runs[1], Grouping.LAYOUT) == []


def test_a_second_run_is_matched_by_node_and_keeps_what_the_first_lacks(two_runs):
    textures, buffers = two_runs
    theirs = {line.name: line.ms for line in lines(textures, Grouping.NODE)}
    assert {line.name: line.other_ms for line in lines(buffers, Grouping.NODE, textures)} == theirs
    assert [line.dispatches for line in lines(buffers, Grouping.LAYOUT, textures)] == [(), ()]


def test_a_trace_lays_each_run_end_to_end(two_runs, tmp_path):
    write_trace(tmp_path / "trace.json", dict(zip("ab", two_runs, strict=True)))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    for process, measured in enumerate(two_runs, start=1):
        spans = [each for each in events if (each["ph"], each["pid"]) == ("X", process)]
        assert [each["name"] for each in spans] == [dispatch.node for dispatch in measured.gpu_ms]
        assert all(round(a["ts"] + a["dur"], 3) == b["ts"] for a, b in pairwise(spans))


def test_the_session_is_left_as_it_was():
    folder = CORPUS / "mutable_buffer"
    with vkviz.Session(vkviz.load(folder / "model.pt2")) as session:
        session.run(arrays(folder / "inputs.npz"))
        session.set_inputs(arrays(folder / "inputs_call2.npz"))
        session.next_call()
        session.step()
        before = session.plan, session.cursor, id(session.inputs), session.runner.is_timing
        profile(session, QUICKLY)
        assert (session.plan, session.cursor, id(session.inputs), session.runner.is_timing) == before
        np.testing.assert_allclose(
            session.outputs()["output_0"], arrays(folder / "expected_call2.npz")["output_0"], atol=1e-5
        )


def test_limits_are_measured_once(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with vkviz.Session(vkviz.load(BLOCK)) as session:
        measured = device_peaks(session.runner)
        monkeypatch.setattr(peaks, "Connection", None)
        assert device_peaks(session.runner) == measured
    assert min(measured) > 0


def test_limits_that_a_dispatch_beats_are_measured_a_few_times_more(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    times = iter([4] * 3 + [1] * 3 + [2] * 6)  # three tests in each attempt, of which the second is undisturbed
    monkeypatch.setattr(peaks, "_best_ms", lambda executor, test: next(times))
    with vkviz.Session(vkviz.load(BLOCK)) as session:
        speeds = [device_peaks(session.runner, [(Cost(10**9, 0), 1e-9)]).gb_per_s for _ in range(6)]
    assert speeds[1:] == pytest.approx([4 * speeds[0]] * 5)


def test_the_reference_has_nothing_to_time():
    with vkviz.Session(vkviz.load(BLOCK), device="reference") as session:
        with pytest.raises(vkviz.InputError, match="choose a Vulkan device"):
            profile(session)
        with pytest.raises(vkviz.InputError, match="reference has no dispatches"):
            profile_of(open_baseline("reference"), session)


def test_a_module_totals_the_modules_within_it():
    with vkviz.Session(vkviz.load("llama")) as session:
        plan = session.plan
    times = {plan.dispatches[index]: 1.0 + index for index in plan.steps}
    measured = Profile(plan=plan, device="", gpu_ms=times, latency_ms=1, runs=1, peaks=Peaks(1, 1, 1))
    totals = {line.name: line.ms for line in lines(measured, Grouping.MODULE)}
    assert sum(ms for name, ms in totals.items() if "." not in name) == sum(times.values())
    layer = next(name for name in totals if name.endswith("layers.1"))
    inside = {node.name for node in plan.inference.graph.nodes if f"{node.module}.".startswith(f"{layer}.")}
    assert totals[layer] == sum(ms for each, ms in times.items() if each.node in inside) > totals[f"{layer}.mlp"] > 0
