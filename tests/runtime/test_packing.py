"""Positions against those measured in ExecuTorch 1.4.1's runtime."""

import json
import math

import numpy as np
import pytest

import vkviz
from support import DATA, LAYOUTS
from vkviz_runtime.graph import Format, Graph, Input, Output
from vkviz_runtime.tensor import DType, Layout, Packing, Storage, TensorSpec

ORACLE = json.loads((DATA / "texture_layouts.json").read_text())
CASES = ORACLE["cases"] + ORACLE["resized"]
MEASURED = [case for case in CASES if "texels" in case or "offsets" in case]


def layout_of(case):
    return Layout(Storage(case["storage"]), Packing(case["layout"].removesuffix("_packed")))


def positions_in(raw, count):
    """Where 1, 2, ... count are, as the oracle lists them. All else must be 0."""
    assert np.count_nonzero(raw) == count
    found = [np.argwhere(raw == number).squeeze(0).tolist() for number in range(1, count + 1)]
    return [at[0] if raw.ndim == 1 else [at[2], at[1], at[0], at[3]] for at in found]


def numbered(shape):
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def test_extents_and_strides():
    for case in CASES:
        layout, shape = layout_of(case), tuple(case["sizes"])
        if layout.is_texture:
            assert list(layout.extents(shape)) == case["logical_limits"]
        else:
            assert (list(layout.strides(shape)) or [1]) == case["strides"]


def test_host_positions():
    for case in MEASURED:
        layout, shape = layout_of(case), tuple(case["sizes"])
        expected = case.get("texels") or case["offsets"]
        locate = layout.texel if layout.is_texture else layout.offset
        assert [locate(shape, index) for index in np.ndindex(shape)] == expected
        assert positions_in(layout.pack(numbered(shape)), len(expected)) == expected


def test_positions_that_the_upload_shader_writes():
    names = [f"x{number}" for number in range(len(MEASURED))]
    graph = Graph(
        tuple(
            Input(name, TensorSpec(tuple(case.get("allocated_sizes", case["sizes"])), DType.FLOAT32), bounded=True)
            for name, case in zip(names, MEASURED, strict=True)
        ),
        (),
        tuple(Output(f"output_{number}", name) for number, name in enumerate(names)),
        formats={name: Format(layout=layout_of(case)) for name, case in zip(names, MEASURED, strict=True)},
    )
    with vkviz.Session(graph) as session:
        session.run({name: numbered(case["sizes"]) for name, case in zip(names, MEASURED, strict=True)})
        raw = session.runner.read_raw(names)
        for name, case in zip(names, MEASURED, strict=True):
            expected = case.get("texels") or case["offsets"]
            assert positions_in(raw[name], len(expected)) == expected
            resource = session.plan.trace.resources[name]
            if "image_extents" in case:
                assert list(resource.extents) == case["image_extents"]
            else:
                assert -(-resource.nbytes // 16) * 16 == case["buffer_bytes"]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_unpack_undoes_pack(layout):
    random = np.random.default_rng(0)
    for _ in range(100):
        shape = tuple(random.integers(0, 7, random.integers(0, 5 if layout.is_texture else 7)).tolist())
        array = numbered(shape)
        np.testing.assert_array_equal(layout.unpack(layout.pack(array), shape), array, strict=True)
