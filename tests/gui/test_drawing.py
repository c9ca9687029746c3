"""The parts of the views that need no window."""

import itertools

import numpy as np
import pytest

import vkviz
from support import CORPUS
from vkviz.debug.statistics import summarise
from vkviz.gui.heat_map import NAN_COLOUR, ColourScale, paint
from vkviz.layout.layered import layered
from vkviz.layout.structure import structure


@pytest.mark.parametrize("case", ["first_block", "split", "bert"])
def test_boxes_do_not_overlap_and_edges_point_down(case):
    drawing = layered(structure(vkviz.load(CORPUS / case / "model.pte")))
    for a, b in itertools.combinations(drawing.centres, 2):
        assert np.abs(a - b).max() > 0.99
    assert all(
        drawing.centres[edge.source, 1] < drawing.centres[edge.target, 1] for edge in drawing.edges if edge.is_routed
    )


def test_one_odd_value_stays_visible_when_zoomed_out():
    values = np.random.default_rng(0).uniform(-1, 1, (1000, 1000))
    values[123, 457], values[801, 33] = np.nan, -50
    scale, cells = ColourScale.for_values(summarise(values)), np.arange(0, 1001, 10)
    pixels = paint(values, scale, cells, cells)
    assert np.argwhere((np.round(pixels[..., :3] * 255) == NAN_COLOUR).all(2)).tolist() == [[12, 45]]
    assert np.argwhere((pixels == scale.table[0]).all(2)).tolist() == [[80, 3]]
