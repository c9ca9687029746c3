import io
import json
import zipfile

import numpy as np
import pytest

import vkviz
from support import CORPUS, arrays, check_calls
from vkviz.formats.aten import known_overloads
from vkviz.formats.pt2.sizes import tie_of
from vkviz_runtime.graph import Size

BLOCK = CORPUS / "first_block"


def rewritten(folder, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(BLOCK / "model.pt2") as old, zipfile.ZipFile(folder / "model.pt2", "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return folder / "model.pt2"


@pytest.mark.parametrize("model", ["first_block", "bert", "llama", "resnet"])
def test_the_examples_are_the_inputs_of_the_export(model):
    graph, given = vkviz.load(CORPUS / model / "model.pt2"), arrays(CORPUS / model / "inputs.npz")
    with vkviz.Session(graph, device="reference") as session:
        assert session.made_up_inputs == []
        for port, array in zip(graph.inputs, given.values(), strict=False):
            assert session.inputs[port.name].shape == port.spec.shape
            assert array.shape != port.spec.shape or (session.inputs[port.name] == array).all()


def test_an_example_is_never_repeated():
    with vkviz.Session(vkviz.load(BLOCK / "model.pt2"), device="reference") as session:
        session.resize({session.graph.dims[0].name: 5})
        name = session.graph.inputs[0].name
        assert name in session.made_up_inputs
        assert len(np.unique(session.inputs[name], axis=0)) == 5


@pytest.mark.parametrize(
    ("change", "are_kept"),
    [
        (lambda name, data: b"not a pickle" if name.endswith(".pkl") else data, True),
        (lambda name, data: bytes(len(data)) if "/data/" in name else data, False),
        (lambda name, data: b"\xff" * len(data) if "/data/" in name else data, False),
        (lambda name, data: data * 2 if name.endswith("/data/0") else data, False),
    ],
    ids=["the pickle is not read", "zeros", "NaN", "a view of more"],
)
def test_examples_that_are_placeholders_or_in_doubt_are_left_out(change, are_kept, tmp_path):
    def with_changed_examples(name, data):
        if "sample_inputs" not in name:
            return data
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(changed := io.BytesIO(), "w") as new:
            for each in old.namelist():
                new.writestr(each, change(each, old.read(each)))
        return changed.getvalue()

    assert {bool(port.example) for port in vkviz.load(rewritten(tmp_path, with_changed_examples)).inputs} == {are_kept}


def test_names_ranges_modules_and_source_lines():
    graph = vkviz.load(BLOCK / "model.pt2")
    norm = graph.nodes_by_name["layer_norm"]
    assert (norm.op, norm.module, norm.inputs[1]) == ("aten.layer_norm.default", "layer", "layer.weight")
    assert norm.source_line.endswith("normed = m.layer(mixed)")
    assert [(dim.default, dim.highest) for dim in graph.dims] == [(2, 5), (7, 33)]
    assert graph.inputs[0].sizes[2] == graph.inputs[1].sizes[0]


def test_plain_in_place_operators_cost_no_extra_node():
    graph = vkviz.load(CORPUS / "resnet" / "model.pt2")
    assert "aten.relu_.default" in {node.op for node in graph.nodes}
    assert all(node.op.startswith("aten.") for node in graph.nodes)


class Program:
    """Calls that NumPy makes on arrays, whose views share memory as PyTorch's do, and that are saved as a .pt2."""

    def __init__(self, x):
        self.arrays, self.nodes = [x], []

    def call(self, op, source, result, *numbers):
        arguments = [self.named(source), *({"as_int": int(each)} for each in numbers)]
        inputs = [
            {"name": name, "arg": each} for name, each in zip(known_overloads()[f"aten.{op}"], arguments, strict=False)
        ]
        self.nodes.append({"target": f"aten.{op}", "inputs": inputs, "outputs": [self.named(len(self.arrays))]})
        self.arrays.append(result)

    def named(self, number):
        return {"as_tensor": {"name": f"t{number}"}}

    def saved(self, folder, outputs):
        def meta(array):
            sizes, strides = ([{"as_int": each} for each in listed] for listed in (array.shape, array.strides))
            return {"dtype": 5, "sizes": sizes, "strides": strides, "storage_offset": {"as_int": 0}}

        body = {"inputs": [self.named(0)], "outputs": list(map(self.named, outputs)), "nodes": self.nodes}
        body["tensor_values"] = {f"t{number}": meta(array) for number, array in enumerate(self.arrays)}
        signature = {"input_specs": [{"user_input": {}}], "output_specs": [{"user_output": {}}] * len(outputs)}
        with zipfile.ZipFile(folder / "model.pt2", "w") as archive:
            archive.writestr("m/models/m.json", json.dumps({"graph_module": {"graph": body, "signature": signature}}))
        return folder / "model.pt2"


def test_writes_through_random_views_reach_every_other_view(tmp_path):
    for seed in range(60):
        random, x = np.random.default_rng(seed), np.arange(25).reshape(5, 5)
        program = Program(x.copy())
        for _ in range(20):
            source = random.integers(len(program.arrays)) if random.random() < 0.4 else len(program.arrays) - 1
            array, number = program.arrays[source], random.integers(2)
            match random.integers(6):
                case 0:
                    program.call("slice.Tensor", source, array[number:], 0, number)
                case 1:
                    program.call("t.default", source, array.T)
                case 2 if number:
                    program.call("clone.default", source, array.copy())
                case 3:
                    program.call("mul_.Tensor", source, np.multiply(array, 2, out=array), 2)
                case 4:
                    program.call("add_.Tensor", source, np.add(array, 1, out=array), 1)
        with vkviz.Session(
            vkviz.load(program.saved(tmp_path, range(len(program.arrays)))), device="reference"
        ) as session:
            np.testing.assert_equal(list(session.run({"t0": x}).values()), program.arrays, f"seed {seed}")


def test_an_unknown_write_through_a_view_leaves_its_base_unknown(tmp_path):
    program = Program(np.zeros((2, 2), int))
    program.call("t.default", 0, program.arrays[0])
    program.call("add_.Tensor", 1, program.arrays[0], 1)
    program.nodes[-1]["target"] = "aten.add_.Novel"
    graph = vkviz.load(program.saved(tmp_path, [0]))
    assert "t2" in graph.producers[graph.outputs[0].value].reads


def test_a_chain_of_views_and_writes_is_carried_back_once(tmp_path):
    program = Program(np.zeros((2, 2), int))
    for layer in range(1000):
        program.call("t.default", 2 * layer, program.arrays[0])
        program.call("add_.Tensor", 2 * layer + 1, program.arrays[0], 1)
    assert len(vkviz.load(program.saved(tmp_path, [0])).nodes) == 3000


def test_an_archive_that_was_zipped_again_gives_the_same_result(tmp_path):
    with vkviz.Session(vkviz.load(rewritten(tmp_path, lambda _, data: data, zipfile.ZIP_DEFLATED))) as session:
        check_calls(session, BLOCK)


def test_pickled_weights_leave_the_graph_viewable_and_are_never_loaded(tmp_path):
    def as_pickles(name, data):
        if not name.endswith("weights_config.json"):
            return data
        return json.dumps(
            {"config": {key: each | {"use_pickle": True} for key, each in json.loads(data)["config"].items()}}
        )

    with vkviz.Session(vkviz.load(rewritten(tmp_path, as_pickles))) as session:
        assert session.plan.dispatches
        with pytest.raises(vkviz.InputError, match=r"group\.weight is stored as a pickle"):
            session.run()


@pytest.mark.parametrize(
    ("text", "tie"),
    [
        ("Symbol('s1', positive=True)", Size("s1")),
        ("Add(Mul(Integer(2), Symbol('s1')), Integer(-1))", Size("s1", 2, -1)),
        ("Mul(Symbol('s1'), Symbol('s2'))", None),
        ("__import__('os').getpid()", None),
    ],
)
def test_sizes_are_parsed_and_not_evaluated(text, tie):
    assert tie_of({"as_expr": {"expr_str": text}}) == tie
