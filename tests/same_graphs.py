"""Whether two Graphs say the same, to the bit."""

import dataclasses

import numpy as np

from vkviz_runtime.graph import Format


def assert_same_bits(got, expected, what=""):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), what
    assert got.tobytes() == expected.tobytes(), what


def _content(weight):
    return weight and (weight.spec, np.asarray(weight.read(), weight.spec.dtype).tobytes())


def _told(graph):
    """As text where 1, 1.0 and True, or two NaNs, would compare wrongly."""
    nodes = [
        repr(
            dataclasses.replace(node, shader=node.shader and (node.shader.path.read_bytes(), dict(node.shader.values)))
        )
        for node in graph.nodes
    ]
    return {
        "inputs": [
            (each.name, each.spec, dict(each.sizes), each.bounded, _content(each.example)) for each in graph.inputs
        ],
        "nodes": nodes,
        "constants": {name: _content(weight) for name, weight in graph.constants.items()},
        "states": [(each.name, _content(each.initial), each.update) for each in graph.states],
        "formats": {name: each for name, each in graph.formats.items() if each != Format()},
        "local_sizes": dict(graph.local_sizes),
        **{
            key: getattr(graph, key)
            for key in ("outputs", "dims", "symbolic", "static_values", "aliases", "method", "precision", "note")
        },
    }


def assert_same_graph(got, expected):
    got, expected = _told(got), _told(expected)
    for key in expected:
        assert got[key] == expected[key], key
