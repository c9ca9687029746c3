"""Layouts with any block, and element types of any width."""

import json
import math
import tarfile

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import vkviz
from support import DATA, Calls, example, run_one
from vkviz.formats.pte import delegate, schema
from vkviz.formats.stored import stored_weight
from vkviz_runtime.errors import InputError, LimitError
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.tensor import Block, DType, Layout, Packing, Storage, TensorSpec
from vkviz_runtime.tensor.layout import Side
from vkviz_runtime.tensor.types import convert, from_bytes, to_bytes, value_range

W, H, C = 0, 1, 2
IN_BLOCKS = DATA / "graphs" / "v3_every_key.json"


def random_layout(random):
    sides, steps = [], [1] * 4
    for axis in random.integers(0, 4, random.integers(0, 5)).tolist():
        sides.append(Side(axis, int(random.integers(1, 5)), steps[axis]))
        steps[axis] *= sides[-1].length
    random.shuffle(sides)
    block = Block(tuple(sides), tuple(random.permutation(4)[: random.integers(0, 4)].tolist()))
    return Layout(list(Storage)[random.integers(3)], list(Packing)[random.integers(3)], block)


def numbered(shape):
    return np.arange(1, math.prod(shape) + 1).reshape(shape)


@pytest.mark.parametrize("seed", range(4))
def test_packing_and_positions_agree_for_any_block(seed):
    random = np.random.default_rng(seed)
    for _ in range(150):
        layout = random_layout(random)
        shape = tuple(random.integers(0, 8, random.integers(0, 5 if layout.is_texture else 6)).tolist())
        array, index = numbered(shape), list(np.indices(shape))
        raw = layout.pack(array)
        if layout.is_texture:
            assert raw.shape == (*reversed(layout.extents(shape)), layout.block.numel)
            x, y, z, lane = layout.texel(shape, index)
            found = raw[z, y, x, lane]
        else:
            found = raw[layout.offset(shape, index)]
        np.testing.assert_array_equal(found, array, str(layout))
        assert np.count_nonzero(raw) == array.size
        sizes = zip(reversed((1, 1, 1, 1, *shape)), (*reversed(layout.block.shape), 1), strict=False)
        assert raw.size == math.prod(math.ceil(size / side) * side for size, side in sizes)
        np.testing.assert_array_equal(layout.unpack(raw, shape), array, strict=True)
        np.testing.assert_array_equal(layout.unpack(np.stack([raw, raw], -1)[..., 0], shape), array)


@pytest.mark.parametrize("packing", Packing)
def test_four_along_one_dim_is_a_block_like_any_other(packing):
    usual = Layout(Storage.TEXTURE3D, packing)
    stated, array = usual._replace(stated_block=Block((Side(packing.axis, 4),))), numbered((2, 5, 6, 7))
    np.testing.assert_array_equal(stated.pack(array), usual.pack(array))


READ_BACK = json.loads((DATA / "int8_layouts.json").read_text())


@pytest.mark.parametrize("case", READ_BACK, ids=lambda case: f"{case['layout']}-{case['sizes']}")
def test_int8_buffers_lie_as_executorchs_runtime_lays_them(case):
    shape = tuple(case["sizes"])
    layout = delegate._layout_of(schema.VulkanTensor(dims=shape, storage=0, packing=case["packing"]))
    np.testing.assert_array_equal(layout.pack(numbered(shape)), case["bytes"])


# By ExecuTorch's source, for [2, 5, 6, 7]. Its exporter writes no such texture.
INT8_EXTENTS = {3: (2, 6, 4), 4: (2, 2, 10), 5: (1, 6, 10), 6: (7, 6, 2), 8: (7, 6, 2)}


@pytest.mark.parametrize("code", INT8_EXTENTS)
def test_executorchs_int8_textures(code):
    shape = (2, 5, 6, 7)
    texture = delegate._layout_of(schema.VulkanTensor(dims=shape, storage=1, packing=code))
    assert texture.extents(shape) == INT8_EXTENTS[code]
    assert DType.INT8.bytes_for(texture.block.numel) == 16


def test_nibbles_in_a_texel():
    """ExecuTorch's 4-bit linear weight: lane r has four columns of the rows r and r + 4, interleaved."""
    layout = Layout(Storage.TEXTURE2D, stated_block=Block((Side(H, 2, step=4), Side(W, 4), Side(H, 4))))
    codes = np.random.default_rng(0).integers(0, 16, (16, 12))
    data = to_bytes(layout.pack(codes.astype(DType.UINT4.numpy)))
    texels = np.frombuffer(data, "<u4").reshape(2, 3, 4)
    for (n, k), code in np.ndenumerate(codes):
        assert texels[n // 8, k // 4, n % 4] >> 8 * (k % 4) + 4 * (n % 8 // 4) & 15 == code
    np.testing.assert_array_equal(layout.unpack(from_bytes(data, DType.UINT4, codes.size), codes.shape), codes)


@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize("count", [0, 1, 6, 7])
def test_bytes_are_those_of_onnx(dtype, count):
    low, high = (1, 100) if dtype.is_float else value_range(dtype)
    numbers = np.random.default_rng(count).integers(low, min(high, 2**63 - 1), count, endpoint=True)
    array = numbers.astype(np.float32 if dtype.is_float else np.int64).astype(dtype.numpy)
    data = to_bytes(array)
    assert data == numpy_helper.from_array(array).raw_data
    assert len(data) == TensorSpec.of(array).nbytes
    np.testing.assert_array_equal(from_bytes(data, dtype, count), array, strict=True)
    every_other = stored_weight(lambda: data, len(data), dtype, (count // 2,), [2], offset=1).read()
    np.testing.assert_array_equal(every_other, array[1::2].astype(dtype.widened), strict=True)


@pytest.mark.parametrize("dtype", [each for each in DType if each is not DType.BOOL])
def test_bits_and_ranges(dtype):
    facts = (ml_dtypes.finfo if dtype.is_float else ml_dtypes.iinfo)(dtype.numpy)
    assert dtype.bits == facts.bits
    if not dtype.is_float:
        assert value_range(dtype) == (facts.min, facts.max)
        with pytest.raises(InputError, match=f"does not fit {dtype}"):
            convert(np.array([facts.max * 2.0]), dtype, "it")


def test_a_stated_block_stays_until_it_is_overridden():
    for options, block in ({}, "4C"), ({"packing": "width"}, "None"), ({"storage": "texture3d"}, "None"):
        with vkviz.Session(vkviz.load(IN_BLOCKS), **options) as session:
            np.testing.assert_array_equal(session.run()["output_0"], -session.inputs["x"])
            assert str(session.plan.placed("x").layout.stated_block) == block


def test_a_texture_in_blocks_is_refused():
    layout = Layout(Storage.TEXTURE3D, Packing.CHANNELS, Block((Side(C, 16),)))
    with pytest.raises(LimitError, match="lies in 16C blocks, which only a buffer holds"):
        run_one("neg", np.ones((3, 2, 2), np.int8), layout=layout)


ON_DEVICE = [
    Layout(Storage.BUFFER, Packing.CHANNELS, Block((Side(C, 4), Side(W, 4)))),
    Layout(Storage.BUFFER, Packing.WIDTH, Block((Side(W, 4), Side(H, 4)))),
    Layout(Storage.BUFFER, Packing.CHANNELS, Block((Side(C, 4),), (W, C))),
    Layout(Storage.BUFFER, Packing.WIDTH, Block((Side(H, 2, step=3), Side(W, 3), Side(H, 3)))),
]


def test_kernels_write_blocks_as_the_host_packs_them_over_whatever_was_there():
    graph, value = vkviz.Graph(), np.arange(-105, 105, dtype=np.int8).reshape(2, 5, 3, 7)
    chain = graph.input("x", value.shape, dtype="int8")
    names = [f"step_{number}" for number in range(2 * len(ON_DEVICE))]
    for name in names:
        chain = chain.neg(name=name)
    graph.output(chain)
    with vkviz.Session(graph, memory_budget=0) as session:  # so that they share their memory
        for name, layout in zip(names, ON_DEVICE * 2, strict=True):
            session.model.set_layout(name, layout)
        session.run({"x": value})
        for name, layout in zip(names, ON_DEVICE * 2, strict=True):
            session.run_to(name)
            value = -value
            np.testing.assert_array_equal(session.runner.read_raw([name])[name], layout.pack(value))


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        everything = metafunc.config.getoption("everything")
        metafunc.parametrize("kind", sorted(REGISTRY.keys() - {"custom"}) if everything else ["int8_add"])


def test_every_operator_takes_blocks(kind):
    random, calls = np.random.default_rng(0), Calls()
    for case in REGISTRY[kind].cases:
        operands = [example(operand, REGISTRY[kind].dtypes[0], random) for operand in case.operands]
        layout = ON_DEVICE[(len(kind) + len(calls.nodes)) % len(ON_DEVICE)]
        calls.add(kind, *operands, layout=layout, as_inputs=True, **case.attributes)
    calls.check()


def test_a_files_blocks_are_read_and_saved(tmp_path):
    with tarfile.open(DATA / "executorch_cases.tar.xz") as archive:
        (tmp_path / "model.pte").write_bytes(archive.extractfile("static_int8_linear.pte").read())
    graph = vkviz.load(tmp_path / "model.pte")
    assert "buffer, channels-packed in 4W4C blocks" in {str(each.layout) for each in graph.formats.values()}
    vkviz.save_graph(graph, tmp_path / "again.json")
    assert vkviz.load(tmp_path / "again.json").formats == graph.formats


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        ({"sides": [[4, 2, 1]]}, "axes of a block"),
        ({"sides": [], "order": [-1]}, "axes of a block"),
        ({"sides": [[0, 0, 1]]}, "lengths and steps from 1"),
        ({"sides": [[0, 2**40, 1]]}, "at most 256 elements"),
        ({"sides": [[0, 2, 1], [0, 2, 1]]}, "two elements in one lane"),
    ],
)
def test_a_wrong_block_is_named_with_its_place(tmp_path, block, reason):
    inputs = [{"name": "x", "shape": [2], "format": {"block": block}}]
    (tmp_path / "graph.json").write_text(json.dumps({"vkviz_graph": 3, "inputs": inputs}))
    with pytest.raises(InputError, match=f"inputs.*block.*{reason}"):
        vkviz.load(tmp_path / "graph.json")
