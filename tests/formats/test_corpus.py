"""Files from the real exporters, against PyTorch's answers."""

import itertools

import numpy as np
import pytest

import vkviz
from support import CORPUS, arrays, assert_close, check_calls
from vkviz_runtime.tensor import Packing, Storage

FAMILIES = ["layer_norm", "softmax", "binary_ops", "group_norm", "split", "first_block"]
SPECIAL = {"fp16_overflow", "mutable_in_delegate", "small_fp16", "small_xnnpack"}  # as .pte
MODELS = [
    path
    for path in sorted(CORPUS.glob("*/model.*"))
    if path.suffix in (".bpte", ".pt2", ".onnx") or (path.suffix == ".pte" and path.parent.name not in SPECIAL)
]


@pytest.mark.parametrize("case", FAMILIES)
@pytest.mark.usefixtures("long_trial")
def test_family_in_every_storage_and_packing(case, request):
    layouts = list(itertools.product(Storage, Packing))
    if not request.config.getoption("everything"):  # the families share them out
        layouts = layouts[FAMILIES.index(case) :: len(FAMILIES)]
    graph = vkviz.load(CORPUS / case / "model.pte")
    with vkviz.Session(graph, device="reference") as session:
        check_calls(session, CORPUS / case, tolerance=1e-6)
    with vkviz.Session(graph) as session:
        for storage, packing in [(None, None), *layouts]:
            session.configure(precision=None, storage=storage, packing=packing)
            check_calls(session, CORPUS / case)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.parent.name + path.suffix)
def test_model(path, devices):
    for device in devices:
        with vkviz.Session(vkviz.load(path), device=device) as session:
            check_calls(session, path.parent)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.parent.name + path.suffix)
def test_made_up_inputs_are_valid_at_every_dims_limits(path):
    with vkviz.Session(vkviz.load(path), device="reference") as session:
        for dim in [None, *session.dims]:
            for size in [dim.highest or 9, 2] if dim else [None]:
                session.resize({dim.name: size} if dim else {})
                assert all(np.isfinite(array).all() for array in session.run().values())


@pytest.mark.parametrize(
    ("case", "suffix", "storage", "packing"),
    [
        ("llama_kv_cache", "pte", "buffer", "channels"),
        ("resnet", "pt2", "texture3d", "height"),
        ("bert", "onnx", "texture2d", "width"),
    ],
)
@pytest.mark.usefixtures("long_trial")
def test_whole_model_in_another_layout_and_little_memory(case, suffix, storage, packing):
    graph = vkviz.load(CORPUS / case / f"model.{suffix}")
    with vkviz.Session(graph, storage=storage, packing=packing, memory_budget=0) as session:
        check_calls(session, CORPUS / case)


def test_second_method():
    with vkviz.Session(vkviz.load(CORPUS / "two_methods" / "model.pte"), method="encode") as session:
        assert session.graph.methods == ("encode", "forward")
        check_calls(session, CORPUS / "two_methods", ["_encode"])


@pytest.mark.parametrize(("file", "precision"), [("small_fp16/model.pte", None), ("small_default/model.onnx", "fp16")])
def test_half_precision(file, precision):
    with vkviz.Session(vkviz.load(CORPUS / file), precision=precision) as session:
        check_calls(session, CORPUS / "small_fp16", tolerance=2e-2)
        assert session.tensor("output_0").dtype == np.float16


@pytest.mark.parametrize(("storage", "peak"), [(None, 65504), ("buffer", np.inf)])
def test_half_precision_overflows_where_the_file_says(storage, peak):
    with vkviz.Session(vkviz.load(CORPUS / "fp16_overflow" / "model.pte"), storage=storage) as session:
        session.run(arrays(CORPUS / "fp16_overflow" / "inputs.npz"))
        assert np.flatnonzero(session.tensor("exp_0").max(1) >= 65504).tolist() == [1, 3]
        assert session.tensor("exp_0").max() == peak


@pytest.mark.parametrize("device", [None, "reference"])
@pytest.mark.parametrize("file", ["mutable_buffer/model.pt2", "kv_cache/model.pte", "llama_kv_cache/model.pte"])
def test_only_a_whole_call_commits_state(file, device):
    folder = (CORPUS / file).parent
    with vkviz.Session(vkviz.load(CORPUS / file), device=device) as session:
        check_calls(session, folder, [""])
        session.reset()
        assert_close(session.outputs()["output_0"], arrays(folder / "expected.npz")["output_0"], what="a replay")
        session.set_inputs({name: np.zeros_like(array) for name, array in session.runner.inputs.items()})
        session.resume()
        check_calls(session, folder, ["_call2"])
        session.reset_state()
        assert not any(session.tensor(state.name).any() for state in session.graph.states)
        check_calls(session, folder)


def test_a_bundle_brings_its_own_inputs():
    with vkviz.Session(vkviz.load(CORPUS / "small_bundled" / "model.bpte")) as session:
        assert_close(session.run()["output_0"], arrays(CORPUS / "small_bundled" / "expected.npz")["output_0"])


@pytest.mark.parametrize("device", [None, "reference"])
def test_an_index_out_of_range_names_the_node_and_stops_before_it(device):
    inputs = arrays(CORPUS / "llama" / "inputs.npz")
    with vkviz.Session(vkviz.load(CORPUS / "llama" / "model.pte"), device=device) as session:
        with pytest.raises(vkviz.NodeError, match=r"embedding_0 .*: index 101 is out of range for dim 0 of size 101"):
            session.run({"input_0": np.where(np.arange(11) == 4, 101, inputs["input_0"])})
        assert session.plan.dispatches[session.cursor].node == "embedding_0"
        check_calls(session, CORPUS / "llama", [""])
