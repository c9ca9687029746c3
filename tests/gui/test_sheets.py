"""The parts of the views that need no window."""

import numpy as np
import pytest

import vkviz
from support import LAYOUTS, Calls
from vkviz.gui.sheets import colours
from vkviz.gui.sheets.texels import Paint, TexelSheet, texel_sheet
from vkviz.gui.sheets.values import Cut, ValueSheet
from vkviz_runtime.tensor import DType, Layout, Packing, Storage, Tensor
from vkviz_runtime.tensor.health import Health


def sheet_of(values, cut=None):
    return ValueSheet("x", values, Health.of(values), cut or Cut.whole(values.shape), None)


@pytest.mark.parametrize("seed", range(30))
def test_one_odd_value_stays_visible_however_far_out(seed):
    random = np.random.default_rng(seed)
    shape, pixels = tuple(random.integers(1, 900, 2).tolist()), random.integers(1, 300, 2)
    odd, code = [(np.nan, colours.NAN), (-np.inf, colours.INFINITY), (-65504, colours.SATURATED)][seed % 3]
    values, at = random.uniform(-1, 1, shape).astype(np.float16), tuple(random.integers(shape))
    values[at] = odd
    firsts = [random.integers(position + 1) for position in at]
    spans = [np.linspace(*each).astype(int) for each in zip(firsts, shape, pixels + 1, strict=True)]
    marked = np.argwhere(sheet_of(values).codes_under(*spans) == code)
    assert len(marked)
    for axis, span in enumerate(spans):
        under = np.flatnonzero((span[:-1] <= at[axis]) & (at[axis] <= span[1:]))
        assert under[0] - 1 <= marked[:, axis].min() <= marked[:, axis].max() <= under[-1] + 1


@pytest.mark.parametrize("seed", range(30))
def test_every_cell_leads_to_its_element_and_back(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 5, seed % 6).tolist())
    dims = random.permutation(len(shape)).tolist()
    cut = Cut(shape, tuple(dims[:2]), tuple((dim, shape[dim] - 1) for dim in dims[2:] if random.random() < 0.5))
    values = np.asarray(random.standard_normal(shape))
    sheet = sheet_of(values, cut)
    cells = [cell for place in np.ndindex(sheet.size) if (cell := sheet.cell_at(*place))]
    assert len(set(cells)) == len(cells) == sheet.values.size
    for cell in cells:
        (index,) = sheet.elements_at(cell)
        assert sheet.values[cell] == values[tuple(index)]
        assert sheet.cells_of(index[None]).tolist() == [list(cell)]
        assert sheet.cell_at(*sheet.places(np.array([cell]))[0]) == cell


def test_each_lane_on_the_device_holds_the_element_that_the_sheet_names():
    calls, shapes = Calls(), [(2, 5, 3, 7), (6, 9), (5,), ()]
    arrays = [np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape) for shape in shapes]
    cases = {calls.add("abs", array, layout=layout)[0]: array for array in arrays for layout in LAYOUTS}
    with vkviz.Session(calls.graph()) as session:
        session.run()
        for name, array in cases.items():
            sheet = texel_sheet(session, name, Paint.VALUE)
            indices = np.argwhere(array)
            for index, cell in zip(indices, map(tuple, sheet.cells_of(indices).tolist()), strict=True):
                assert float(sheet.printed(cell, 7)) == array[tuple(index)]
                assert sheet.elements_at(cell).tolist() == [index.tolist()]


def test_room_beyond_the_current_size_is_marked():
    with vkviz.Session(vkviz.load("first_block")) as session:
        session.run()
        session.resize({"input_0.2": 20})
        sheet = texel_sheet(session, "softmax_0", Paint.INDEX)
    assert "spare" in sheet.describe((0, 20, 0))[1]
    assert "[0, 0, 19, 0]" in sheet.describe((0, 19, 0))[1]


def texture_of(array):
    return Tensor("x", array.shape, DType.FLOAT32, Layout(Storage.TEXTURE3D, Packing.CHANNELS), DType.FLOAT32)


def painted(sheet, room):
    """As the canvas fits it into so many pixels. Returns the pixels, and a cell's size."""
    counts = np.array(sheet.size[::-1])
    cell = sheet.evened(np.array(room) / counts)
    columns, rows = (
        np.minimum(np.arange(np.ceil(count * size - 1e-6) + 1) / size + 1e-6, count).astype(int)
        for count, size in zip(counts, cell, strict=True)
    )
    return sheet.pixels(rows, columns), cell


@pytest.mark.parametrize("paint", [Paint.VALUE, Paint.PACKED_DIM])
@pytest.mark.parametrize("room", [(530, 270), (777, 401), (131, 97), (59, 43)])
def test_equal_tiles_look_equal_at_any_size(paint, room):
    images = np.tile(np.random.default_rng(0).random((1, 4, 33, 13), np.float32), (15, 1, 1, 1))
    tensor = texture_of(images)
    sheet = TexelSheet(tensor, tensor.layout.pack(images), paint)
    pixels, cell = painted(sheet, room)
    width, height = np.round(sheet.pitch[::-1] * cell).astype(int)
    inner = int(sheet.tile_size[1] * cell[0])
    corners = (divmod(tile, sheet.across) for tile in range(sheet.tiles))
    first, *others = (pixels[down * height :, across * width :][:height, :inner] for down, across in corners)
    assert first.size
    assert all((each == first).all() for each in others)


def test_lanes_that_are_thinner_than_a_pixel_make_no_stripes():
    image = np.zeros((1, 4, 50, 300), np.float32)
    tensor = texture_of(image)
    pixels, _ = painted(TexelSheet(tensor, tensor.layout.pack(image), Paint.PACKED_DIM), (517, 200))
    assert np.allclose(pixels, colours.categories()[colours.FIRST_LEVEL :][:4].mean(0))
