"""What a probe concludes, for each kind of fault."""

import math
import random

import numpy as np
import pytest

import vkviz
from support import CORPUS, assert_close
from vkviz.debug.compare.rounding import Slack
from vkviz.debug.probe import probe, swept_sizes, tap


def blamed(result):
    return [(each.severity.value, each.kind.value, each.node) for each in result.findings]


@pytest.mark.parametrize(
    "case", ["cpu_fallback", "small_portable", "small_bundled", "small_fp16", "kv_cache", "llama_kv_cache"]
)
def test_a_right_runner_is_not_blamed(probed, case):
    result = probed(case, sizes=[])
    assert (result.verdict, result.findings, result.runs) == ("clean", [], 2)
    assert "Ran the file unchanged" in result.tried[0]
    assert "earlier call" in result.tried[-1]


def test_every_wrong_node_is_named_and_none_that_inherits(probed):
    result = probed("small_default", "wrong:avg_pool2d_0", "wrong:linear_1")
    assert blamed(result) == [("error", "wrong-values", "avg_pool2d_0"), ("error", "wrong-values", "linear_1")]
    assert "operator_blocklist=[exir_ops.edge.aten.avg_pool2d.default]" in result.findings[0].advice
    assert result.runs == 2


def test_a_cpu_kernel_between_delegates_is_judged_too(probed):
    result = probed("cpu_fallback", "wrong:cumsum_0")
    assert blamed(result) == [("error", "wrong-values", "cumsum_0")]
    assert "blocklist" not in result.findings[0].advice


def test_taps_are_batched_under_the_budget(probed):
    at_once, batched = (probed("small_default", "wrong:gelu_0", memory_budget=size) for size in (2**20, 3000))
    assert blamed(batched) == blamed(at_once) == [("error", "wrong-values", "gelu_0")]
    assert at_once.runs < batched.runs < 2 + len(batched.run.arrays)
    assert all(np.array_equal(array, batched.run.arrays[name]) for name, array in at_once.run.arrays.items())


def test_a_wrong_length_is_blamed_on_its_source(probed):
    assert blamed(probed("small_default", "long:gelu_0")) == [("error", "wrong-shape", "gelu_0")]


def test_an_abort_that_only_inherits_a_shape_is_not_blamed(probed):
    result = probed("small_default", "long:avg_pool2d_0", "picky:gelu_0")
    assert blamed(result) == [("error", "wrong-shape", "avg_pool2d_0")]
    assert any("Failed to resize" in sentence for sentence in result.tried)
    both = probed("small_default", "long:avg_pool2d_0", "abort:gelu_0")
    assert blamed(both) == [("error", "wrong-shape", "avg_pool2d_0"), ("error", "crash", "gelu_0")]


@pytest.mark.parametrize("case", ["small_default", "cpu_fallback", "kv_cache"])
def test_an_abort_or_a_hang_is_found_in_logarithmic_runs(probed, case):
    nodes = [node for node in vkviz.load(CORPUS / case / "model.pte").nodes if "prepack" not in node.op]
    for node, (fault, kind) in zip(
        [nodes[0], nodes[-1], random.Random(case).choice(nodes)],
        [("abort", "crash"), ("hang", "hang"), ("abort", "crash")],
        strict=True,
    ):
        result = probed(case, f"{fault}:{node.name}")
        assert blamed(result) == [("error", kind, node.name)]
        assert fault == "hang" or f"Missing operator: {node.op}" in result.findings[0].message
        assert result.runs <= math.log2(len(nodes)) + 4


def test_the_failure_that_the_user_saw_is_found_behind_an_earlier_one(probed):
    result = probed("small_default", "hang:clone_0", "abort:gelu_0")
    assert blamed(result) == [("error", "hang", "clone_0"), ("error", "crash", "gelu_0")]


def test_a_fault_that_tapping_hides_is_found_by_prefixes(probed):
    result = probed("small_default", "shared:native_layer_norm_0")
    assert blamed(result) == [("error", "wrong-values", "native_layer_norm_0")]
    assert "skip_memory_planning" in result.findings[0].advice


def test_a_runner_that_cannot_tap_is_searched(probed):
    result = probed("small_default", "untappable:clone_0", "wrong:linear_0")
    assert blamed(result) == [("error", "wrong-values", "linear_0")]
    right = probed("small_default", "untappable:clone_0")
    assert (right.verdict, right.findings) == ("incomplete", [])


def test_a_tensor_that_cannot_be_copied_out_is_no_fault_of_the_model(probed):
    nodes = vkviz.load(CORPUS / "small_default" / "model.pte").nodes
    uncopied = [f"uncopied:{node.name}" for node in nodes if node.name not in ("gelu_0", nodes[-1].name)]
    assert blamed(probed("small_default", *uncopied, "abort:gelu_0")) == [("error", "crash", "gelu_0")]
    wrong = probed("small_default", *uncopied, "wrong:gelu_0")
    assert [each.kind for each in wrong.findings] == ["wrong-values"]


def test_repeats_find_the_source_of_an_unstable_result(probed):
    assert blamed(probed("small_default", "flaky:linear_0", repeat=2)) == [("error", "unstable", "linear_0")]
    assert blamed(probed("cpu_fallback", repeat=2)) == []


@pytest.mark.parametrize(("fault", "size"), [("odd", 9), ("short", 2)])
def test_a_dynamic_model_is_tried_below_its_bounds(probed, fault, size):
    result = probed("short_sequence", f"{fault}:tanh_0")
    assert blamed(result) == [("error", "wrong-values", "tanh_0")]
    assert result.findings[0].message.startswith(f"At input_0.1={size}:")
    assert result.run.given["input_0"].shape == result.run.arrays["tanh_0"].shape[:2] == (1, size)
    assert probed("short_sequence", f"{fault}:tanh_0", sizes=[{"input_0.1": 4}]).findings == []


@pytest.mark.parametrize(
    ("case", "placeholder"), [("two_methods", "--method_name {method}"), ("small_external", "--data_path {data}")]
)
def test_a_method_or_a_ptd_is_reached_with_or_without_its_placeholder(probed, case, placeholder):
    node = "tanh_0" if case == "two_methods" else "gelu_0"
    for more in (placeholder, ""):
        result = probed(case, f"wrong:{node}", more=more)
        assert blamed(result) == [("error", "wrong-values", node)]
        assert ("unchanged" in result.tried[0]) == bool(more)


def test_a_sweep_tells_a_fault_once_at_its_smallest_size_and_searches_once(probed):
    session = vkviz.Session(vkviz.load(CORPUS / "short_sequence" / "model.pte"), device="reference")
    sizes = swept_sizes(session, {"input_0.1": (2, 5)})
    assert sizes == [{"input_0.1": size} for size in (2, 3, 4, 5)]
    (finding,) = probed("short_sequence", "odd:tanh_0", sizes=sizes).findings
    assert finding.message.startswith("At input_0.1=3:")
    swept, single = (probed("short_sequence", "abort:tanh_0", sizes=each) for each in (sizes, []))
    assert (blamed(swept), swept.runs) == (blamed(single), single.runs + len(sizes))
    with pytest.raises(vkviz.InputError, match="at most 16"):
        swept_sizes(session, {"input_0.1": (2, 17)})


def test_a_faulty_delegate_is_blamed_as_one_node_with_its_cause(in_process):
    with vkviz.Session(vkviz.load(CORPUS / "mutable_in_delegate" / "model.pte"), device="reference") as session:
        result = probe(session, in_process(["abort:delegate_0"]))
    assert blamed(result) == [("error", "crash", "delegate_0")]
    assert "a buffer is updated inside it" in result.findings[0].message


def test_tap_gives_the_tensors_for_the_sessions_inputs_and_leaves_it_alone(in_process):
    with vkviz.Session(vkviz.load(CORPUS / "short_sequence" / "model.pte"), shape={"input_0.1": 5}) as session:
        session.run_to("tanh_0")
        cursor = session.cursor
        tensors = tap(session, in_process([]))
        assert (list(tensors), session.cursor) == (["embedding_0", "tanh_0", "mean_0"], cursor)
        assert_close(tensors["tanh_0"], session.tensor("tanh_0"))
        with pytest.raises(vkviz.InputError, match="Missing operator"):
            tap(session, in_process(["abort:tanh_0"]))


def test_inputs_that_no_runtime_could_take_are_refused_before_any_run(in_process):
    graph, runner = vkviz.load(CORPUS / "short_sequence" / "model.pte"), in_process([])
    session = vkviz.Session(graph, device="reference", inputs={"input_0": np.full((1, 4), 10**6)})
    with pytest.raises(vkviz.InputError, match="embedding_0"):
        probe(session, runner)
    session = vkviz.Session(vkviz.load(CORPUS / "cpu_fallback" / "model.pte"), shape={"input_0": (2, 13)})
    with session, pytest.raises(vkviz.InputError, match="the file fixes it"):
        probe(session, runner)
    assert runner.jobs == []


def test_what_the_user_allows_is_no_fault(probed):
    assert blamed(probed("small_default", "wrong:gelu_0", slack=Slack(atol=1e3))) == []
