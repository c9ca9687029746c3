import shutil

import numpy as np
import pytest

import vkviz
from support import CORPUS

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


def test_every_truncation_is_refused(tmp_path):
    for length in [0, 3, 7, 30, *range(100, len(BLOCK), 97)]:
        (tmp_path / "cut.pte").write_bytes(BLOCK[:length])
        with pytest.raises(vkviz.InputError, match=r"cut\.pte"):
            vkviz.load(tmp_path / "cut.pte")


def test_mutations_give_a_message_or_a_plan(tmp_path):
    random = np.random.default_rng(0)
    refused = 0
    for trial in range(400):
        damaged = np.frombuffer(BLOCK, np.uint8).copy()
        damaged[random.integers(len(BLOCK), size=3)] = random.choice([0, 1, 2, 5, 127, 255], 3)
        damaged.tofile(tmp_path / f"{trial}.pte")
        try:
            graph = vkviz.load(tmp_path / f"{trial}.pte")
            if all(each.spec.numel < 10**6 for each in graph.inputs):
                vkviz.Session(graph, device="reference").run()
        except vkviz.InputError:
            refused += 1
    assert 50 < refused < 400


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
