import shutil

import pytest

import vkviz
from support import CORPUS, check_calls

BLOCK = (CORPUS / "first_block" / "model.pte").read_bytes()


def test_nodes_are_named_per_operator_and_remember_their_call():
    graph = vkviz.load(CORPUS / "first_block" / "model.pte")
    norm = graph.nodes_by_name["native_group_norm_0"]
    assert (norm.op, norm.place, norm.position) == ("aten.native_group_norm.default", "VulkanBackend 0", (0, 5))
    assert norm.outputs == ("native_group_norm_0", "native_group_norm_0:1", "native_group_norm_0:2")
    assert [node.name for node in graph.nodes[:5]] == ["prepack_0", "prepack_1", "sym_size_0", "sym_size_1", "mul_0"]


def test_symbolic_ints_are_computed_on_the_host():
    with vkviz.Session(vkviz.load("first_block"), shape={"input_0.2": 9}) as session:
        assert session.tensor("mul_0") == 9 * 13
        assert not session.plan.spans["mul_0"]


def test_kernel_calls_and_delegates_are_told_apart():
    graph = vkviz.load(CORPUS / "cpu_fallback" / "model.pte")
    assert list(dict.fromkeys(node.place for node in graph.nodes)) == ["VulkanBackend 0", "CPU", "VulkanBackend 1"]
    assert graph.nodes_by_name["cumsum_0"].op == "aten::cumsum.out"
    assert "models.py" in vkviz.load(CORPUS / "small_portable" / "model.pte").nodes_by_name["gelu_0"].source_line


def test_a_mask_moves_with_the_sequence():
    session = vkviz.Session(vkviz.load(CORPUS / "bert" / "model.pte"), device="reference")
    assert [session.model.tied_to(dim) for dim in session.dims] == [["input_0.1", "input_1.1"]]


def test_weights_in_a_missing_ptd_fail_only_when_read(tmp_path):
    path = shutil.copy(CORPUS / "small_external" / "model.pte", tmp_path)
    with (
        vkviz.Session(vkviz.load(path)) as session,
        pytest.raises(vkviz.InputError, match=r"keeps its weights in a \.ptd"),
    ):
        session.run()
    shutil.copy(CORPUS / "small_external" / "model.ptd", tmp_path / "other name.ptd")
    with vkviz.Session(vkviz.load(path)) as session:
        check_calls(session, CORPUS / "small_external")


def test_a_file_that_is_rewritten_while_open_is_noticed(tmp_path):
    path = shutil.copy(CORPUS / "first_block" / "model.pte", tmp_path / "Modèle 1.PTE")
    graph = vkviz.load(path)
    path.write_bytes(BLOCK[:100])
    with pytest.raises(vkviz.InputError, match="changed after it was opened"):
        vkviz.Session(graph, device="reference").run()


@pytest.mark.parametrize(
    ("case", "message"),
    [("small_xnnpack", "delegate for XnnpackBackend"), ("mutable_in_delegate", "a buffer is updated inside it")],
)
def test_a_delegate_that_cannot_run_is_one_node_with_a_reason(case, message):
    graph = vkviz.load(CORPUS / case / "model.pte")
    assert graph.nodes_by_name["delegate_0"].inputs == ("input_0",)
    with vkviz.Session(graph) as session, pytest.raises(vkviz.InputError, match=message):
        session.run()
