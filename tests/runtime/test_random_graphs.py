"""Random graphs in random layouts and precisions, resized from call to call, against the reference."""

import numpy as np

import vkviz
from random_graphs import KINDS, RandomGraph
from support import assert_clean_padding
from vkviz.debug.findings import errors_in

NODES = 8
IN_ANY_ORDER = ("index_put", "put", "scatter", "scatter_nd")  # on a GPU, so a replay need not give the same again
ALL_SEEDS = range(2 * len(KINDS))


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", ALL_SEEDS if metafunc.config.getoption("everything") else ALL_SEEDS[::500])


def described(session, finding):
    node, plan = session.graph.nodes_by_name.get(finding.node), session.plan
    tensors = [plan.placed(name) for name in (*node.reads, *node.outputs)] if node else []
    return f"{finding.message} {[f'{each.name}: {each.stored} {each.shape} {each.layout}' for each in tensors]}"


def assert_same(got, expected):
    """But for the rounding to the type in which one of the two is stored."""
    is_half = np.float16 in (got.dtype, expected.dtype)
    np.testing.assert_allclose(got, expected, rtol=2**-10 * is_half, atol=2**-14 * is_half)


def test_a_random_graph_agrees_with_the_reference(seed):
    made = RandomGraph(seed, NODES)
    graph, calls = made.graph(), made.calls()
    options = {"precision": made.pick([None, None, "fp32", "fp16"]), "memory_budget": made.pick([None, None, 0])}
    if any(node.kind in IN_ANY_ORDER for node in graph.nodes):
        options["memory_budget"] = None
    with vkviz.Session(graph, inputs=calls[0], **options) as session:
        for inputs in [*calls, calls[0]]:
            outputs = session.run(inputs)
            # Each node is judged on the inputs that it had, which leaves the ways in and out to be checked.
            for name, array in (inputs | outputs).items():
                assert_same(session.tensor(name), array)
            assert_clean_padding(session, {name: name for name in graph.producers})
            # A random graph may well be ill-conditioned in float16, which is no kernel's fault.
            faults = [described(session, each) for each in errors_in(session.compare()) if each.kind != "precision"]
            assert not faults, "\n".join([str(options), *faults])
