"""What the device is asked to do, and what is left afterwards."""

import os

import numpy as np
import pytest

import vkviz
from support import CORPUS, LAYOUTS, Calls, arrays, assert_close
from vkviz_runtime.gpu import instance
from vkviz_runtime.gpu.child import ChildExecutor
from vkviz_runtime.gpu.local import LocalExecutor
from vkviz_runtime.tensor import DType, Storage
from vkviz_runtime.trace import compiler
from vkviz_runtime.trace.trace import Resource, Trace

BLOCK = CORPUS / "first_block"


@pytest.fixture
def session():
    with vkviz.Session(vkviz.load(BLOCK / "model.pte")) as opened:
        yield opened


def test_a_second_run_uploads_and_records_nothing(session):
    inputs = arrays(BLOCK / "inputs.npz")
    session.run(inputs)
    before = session.runner.executor.counts()
    session.run({name: -array for name, array in inputs.items()})
    assert session.runner.executor.counts() == before
    assert before.memory_allocations <= 4 < before.resources_created


def test_a_resize_within_bounds_allocates_nothing(session):
    session.run(arrays(BLOCK / "inputs.npz"))
    before = session.runner.executor.counts()
    for batch, height in [(1, 2), (5, 33), (3, 18), (2, 7)]:
        session.resize({"input_0.0": batch, "input_0.2": height})
    after = session.runner.executor.counts()
    assert (after.resources_created, after.memory_allocations) == (before.resources_created, before.memory_allocations)


def test_rows_that_cease_to_be_whole_quads_need_no_new_pipeline():
    graph = vkviz.Graph()
    x = graph.input("x", (graph.dim("length", 16, max=32), 8))
    graph.output((x @ x.transpose()).softmax() @ x)
    with vkviz.Session(graph) as session:
        session.run()
        before = session.runner.executor.counts().pipelines_created
        session.resize({"length": 15})
        assert not session.compare()
        assert session.runner.executor.counts().pipelines_created == before


def test_a_resize_needs_no_compiler(session, monkeypatch):
    session.run(arrays(BLOCK / "inputs.npz"))
    monkeypatch.setattr(compiler, "read_cached", None)
    assert_close(session.run(arrays(BLOCK / "inputs_b.npz"))["output_0"], arrays(BLOCK / "expected_b.npz")["output_0"])


def test_close_releases_every_object(session):
    session.run()
    session.reset()
    session.runner.is_timing = True
    session.step()
    assert session.runner.executor.counts().live_objects > 50
    session.close()
    assert session.runner.executor.counts().live_objects == 0
    with pytest.raises(vkviz.InputError, match="closed"):
        session.run()


def test_validation_catches_a_missing_barrier(session, monkeypatch):
    if os.environ["VKVIZ_VALIDATE"] != "1":
        pytest.skip("the validation layer is off")
    monkeypatch.setattr("vkviz_runtime.gpu.bound_trace._BETWEEN_DISPATCHES.record", lambda _: None)
    with pytest.raises(instance.ValidationError, match="READ_AFTER_WRITE"):
        session.run()


def test_resources_keep_their_content_as_others_come_and_go():
    random = np.random.default_rng(0)
    executor, contents = LocalExecutor(), {}
    for _ in range(40):
        name, size = f"r{random.integers(8)}", int(random.integers(1, 600_000))
        contents[name] = random.integers(0, 99, size, np.int32)
        regions = {key: Resource(Storage.BUFFER, DType.INT32, (len(each), 1, 1)) for key, each in contents.items()}
        assert executor.load(Trace(regions, ()), {}) <= {name}
        executor.write({name: contents[name]})
    for name, content in executor.read(regions).items():
        np.testing.assert_array_equal(content, contents[name])
    executor.close()


def test_a_minimal_device_gives_the_same_results(limited):
    limited(invocations=128, image_3d=256, half_buffers=False, byte_buffers=False)
    x = np.random.default_rng(0).standard_normal((3, 5, 300))
    calls = Calls()
    for layout in LAYOUTS[::4]:
        calls.add("layer_norm", x.astype(np.float16), shape=(300,), layout=layout)
        calls.add("add", x > 0, x > 1, layout=layout)
    calls.check(2**-9)


def test_large_arrays_cross_to_the_child_and_back():
    content = np.arange(5_000_001, dtype=np.int32)
    regions = {"x": Resource(Storage.BUFFER, DType.INT32, (len(content), 1, 1))}
    executor = ChildExecutor()
    executor.load(Trace(regions, ()), {})
    executor.write({"x": content})
    np.testing.assert_array_equal(executor.read(regions)["x"], content)
    executor.close()
    assert executor.process.returncode == 0
