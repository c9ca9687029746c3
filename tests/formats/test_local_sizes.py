"""A graph's own local sizes."""

import json

import vkviz
from support import DATA
from vkviz.formats import editing

STORED = DATA / "graphs" / "v2_every_key.json"


def local_size(session, node):
    return session.plan.dispatches[session.plan.spans[node].start].local_size


def test_they_hold_until_the_layouts_are_overridden_or_the_node_is_edited():
    graph = vkviz.load(STORED)
    with vkviz.Session(graph, precision="fp16") as session:
        assert local_size(session, "a") == (8, 1, 1)
        session.configure(precision=None, storage="texture3d", packing=None)
        assert local_size(session, "a") != (8, 1, 1)
        session.configure(precision=None, storage=None, packing=None)
        session.set_graph(editing.rename(graph, "x", "y"))
        session.set_graph(editing.rename(session.graph, "a", "b"))
        assert local_size(session, "b") == (8, 1, 1)
        session.set_graph(editing.connect(session.graph, "b", 0, "y"))
        assert local_size(session, "b") != (8, 1, 1)


def test_only_a_graph_that_has_them_needs_version_2(tmp_path):
    graph = vkviz.load(STORED)
    for each, version in ((graph, 2), (editing.remove(graph, ["a"]), 1)):
        saved = vkviz.save_graph(each, tmp_path / "saved.json")[0]
        assert json.loads(saved.read_text())["vkviz_graph"] == version
        assert vkviz.load(saved).local_sizes == each.local_sizes
