import math
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

import vkviz
from support import CORPUS, arrays
from vkviz.debug.compare.baselines import LiveBaseline
from vkviz.debug.measures import Measure, measure
from vkviz.debug.profiling.memory_use import memory_use
from vkviz.debug.progress import Progress
from vkviz.debug.source_match import with_source
from vkviz.debug.tensor_source import TensorSource
from vkviz_runtime.tensor import DType, TensorSpec


@pytest.mark.parametrize("sample", ["first_block", "bert", "resnet", "llama"])
def test_tensors_that_share_memory_are_never_alive_together(sample):
    with vkviz.Session(vkviz.load(sample), device="reference") as session:
        use = memory_use(session.graph, session.plan)
    assert any(len(lane.lifetimes) > 1 for lane in use.lanes)
    for lane in use.lanes:
        assert all(earlier.last <= later.first for earlier, later in pairwise(lane.lifetimes))
    assert sum(each.nbytes for each in use.alive_at(use.peak)) == use.live_bytes.max()


def test_range_and_error_point_at_the_overflow():
    folder, fp32 = CORPUS / "fp16_overflow", LiveBaseline(precision="fp32")
    with vkviz.Session(vkviz.load(folder / "model.pte")) as session:
        session.run(arrays(folder / "inputs.npz"))
        ranges, errors = (measure(session, what, fp32, Progress()) for what in (Measure.HEALTH, Measure.ERROR))
    fp32.close()
    assert next(node for node, size in ranges.items() if size == math.inf) == "exp_0"
    assert next(node for node, size in errors.items() if size > 0.1) == "exp_0"
    assert errors["exp_0"] < math.inf  # fp32 gives the true values, though the file's type cannot hold them


def test_a_source_lends_its_names_where_the_match_is_certain():
    source = vkviz.load(CORPUS / "llama" / "model.pt2")
    named = [node for node in with_source(vkviz.load(CORPUS / "llama" / "model.pte"), source).nodes if node.module]
    projections = [node.module for node in named if "linear" in node.op]
    assert len(projections) > 10
    assert sorted(projections) == sorted(node.module for node in source.nodes if "linear" in node.op)


@pytest.mark.parametrize(("shape", "red"), [((1, 3, 6, 8), np.s_[:, 0]), ((2, 6, 8, 3), np.s_[..., 0])])
def test_an_image_fills_an_input(tmp_path, shape, red):
    Image.new("RGB", (40, 30), (255, 0, 0)).save(tmp_path / "red.png")
    expected = np.zeros(shape)
    expected[red] = 1
    np.testing.assert_array_equal(
        TensorSource(tmp_path / "red.png").one_tensor("x", TensorSpec(shape, DType.FLOAT32)), expected
    )
