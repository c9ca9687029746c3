import json
import zipfile

import pytest

import vkviz
from support import CORPUS, check_calls
from vkviz.formats.pt2.sizes import tie_of
from vkviz_runtime.graph import Size

BLOCK = CORPUS / "first_block"


def rewritten(folder, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(BLOCK / "model.pt2") as old, zipfile.ZipFile(folder / "model.pt2", "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return folder / "model.pt2"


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
