"""What is shared or batched to save the host time must not change a result."""

from contextlib import closing

import numpy as np
import pytest

import vkviz
from vkviz_runtime.gpu import resources
from vkviz_runtime.gpu.local import LocalExecutor
from vkviz_runtime.host import in_batches
from vkviz_runtime.kernel import texels
from vkviz_runtime.tensor import DType, Storage
from vkviz_runtime.trace.trace import Resource, Trace


def test_batches_keep_the_order_and_the_limit():
    assert list(in_batches([3, 4, 9, 1, 7, 0], int, 8)) == [[3, 4], [9], [1, 7, 0]]
    assert list(in_batches([], int, 8)) == []


def test_nodes_that_differ_only_in_the_sign_of_zero_stay_apart():
    graph = vkviz.Graph()
    x = graph.input("x", example=np.full(4, -1, np.float32))
    graph.output(*(x.leaky_relu(slope) for slope in (0.0, -0.0, 0.0)))
    with vkviz.Session(graph) as session:
        assert [np.signbit(each[0]) for each in session.run().values()] == [True, False, True]


@pytest.mark.parametrize("storage", ["buffer", "texture3d"])
@pytest.mark.parametrize("budget", [None, 0])
def test_tensors_cross_in_several_batches_and_threads(monkeypatch, storage, budget):
    monkeypatch.setattr(resources, "_STAGING_BYTES", 400_000)
    random = np.random.default_rng(0)
    graph = vkviz.Graph(storage=storage, packing="channels")
    x, expected = graph.input("x", (1,)), {}
    for number, channels in enumerate((3, 41, 35, 1, 120, 38)):
        weight = random.standard_normal((channels, 33, 31), np.float32)
        graph.output(x.add(graph.constant(weight), name=f"sum{number}").reshape(1, -1, 33, 31, name=f"view{number}"))
        expected |= {f"sum{number}": weight + 1, f"view{number}": weight[None] + 1}
    with vkviz.Session(graph, memory_budget=budget) as session:
        session.run({"x": [1]})
        read = session.tensors(list(expected))
    for name, array in expected.items():
        np.testing.assert_array_equal(read[name], array, strict=True)
    assert not np.shares_memory(read["sum1"], read["view1"])


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.FLOAT16, DType.INT32, DType.INT8])
@pytest.mark.parametrize(("storage", "depth"), [(Storage.TEXTURE2D, 1), (Storage.TEXTURE3D, 9)])
def test_any_bits_come_back_from_a_texture(monkeypatch, dtype, storage, depth):
    """NaNs with payloads and subnormal numbers among them."""
    monkeypatch.setattr(texels, "_MOST_TEXELS", 256)
    whole, part = (Resource(storage, dtype, extents) for extents in ((37, 29, depth), (35, 17, depth)))
    content = np.frombuffer(np.random.default_rng(0).bytes(whole.nbytes), dtype).reshape(whole.raw_shape)
    with closing(LocalExecutor()) as executor:
        executor.load(Trace({"x": whole}, ()), {})
        executor.write({"x": content})
        assert executor.read({"x": part})["x"].tobytes() == content[:, :17, :35].tobytes()
