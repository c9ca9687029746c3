"""From a wrong element to its cause, and several views at once."""

import numpy as np

import vkviz
from planting import buffer_shader
from vkviz.gui.panels.views import VIEWS
from vkviz.gui.sheets import colours
from vkviz.gui.sheets.spread import Reach, Spread
from vkviz.gui.sheets.values import Cut, ImageSheet, ValueSheet
from vkviz_runtime.tensor.health import Health


def test_a_wrong_output_is_walked_back_and_pinned_beside_its_input(open_app, tmp_path):
    graph = vkviz.Graph()
    x = graph.input("x", (4, 6)).abs(name="spoiled")
    weight = graph.constant(np.random.default_rng(0).standard_normal((6, 5), np.float32), "w")
    graph.output(x.matmul(weight, name="product").tanh(name="last"))
    with vkviz.Session(graph) as session:
        session.set_shader("spoiled", buffer_shader(tmp_path, "if (i < 24) y[i] = abs(x[i]) + float(i == 15);"))
        vkviz.save_graph(session.model.source, tmp_path / "model.json")
    window = open_app("model.json")
    assert "made up" in window.said("shapes")
    window.press("F5")
    window.click("tensor.go")
    window.click("tensor.go.worst")
    assert window.click("trail.walk")["tensor"] == "spoiled"
    assert "The error begins at spoiled[2, 3]" in window.said("views")
    assert window.seen["lit"]["tensor.canvas"] == [[0, 2, 3]]

    assert window.click("trail.row1")["tensor"] == "product"
    window.click("views.tensors")
    window.click("views.tensors.reads0.pin")
    assert window.click("trail.sources")["lit"]["pinned0.tensor.canvas"] == [[0, 2, column] for column in range(6)]
    window.click("views.shader")
    window.click("views.pin")
    assert window.press("shift+Down")["tensor"] == "last"
    assert "elementwise.glsl" in window.said("views")  # the view shows twice
    assert "Shader: product" in window.said("pinned1")
    assert "matmul.glsl" in window.said("pinned1")
    window.click("shapes.fill0")
    window.fill("shapes.fill0.constant", "-2")
    assert "yours" in window.said("shapes")
    assert "spoiled 4×6" in window.said("pinned0")
    assert "min 2 max 3" in window.said("pinned0")
    window.drag(window.at("pinned0.tensor.histogram", 0.97, 0.3), "pinned0.tensor.histogram")
    assert "and beyond" in window.said("pinned0")
    left, _, width, _ = window.click("pinned1.more")["places"]["pinned1.shader.open"]
    assert window.seen["places"]["pinned1.close"][0] <= left < left + width < window.seen["places"]["views.tensor"][0]
    window.click("pinned1.close")
    assert not window.said("pinned1")


def test_every_view_shows_three_times_and_fits_its_panel(long_trial, open_app):
    window = open_app("first_block")
    window.press("F5")
    for number, view in enumerate(VIEWS, 1):
        window.press(f"ctrl+{number}")
        window.click("views.pin")
        seen = window.click("views.pin")
        if number == 1:
            window.click("pinned0.more")
        edge = seen["places"]["pinned1.close"][0]
        shown = [tag for tag in window.seen["visible"] if tag.startswith("pinned0.") and "source" not in tag]
        assert len(shown) > 2, view
        assert [tag for tag in shown if sum(window.last_seen["places"][tag][::2]) > edge] == []


def test_outliers_do_not_blank_the_picture():
    values = np.random.default_rng(0).standard_normal((4, 40, 100))
    assert Spread.of(values).scale() == Spread.of(values).scale(Reach.ALL)
    values[..., 7] = 30000
    spread, health, whole = Spread.of(values), Health.of(values), Cut.whole(values.shape)

    def shades(scale, array=values, by_tile=False):
        sheet = ValueSheet("x", array, health, whole, None, scale=scale, by_tile=by_tile)
        return len(np.unique(sheet.codes_under(np.arange(51), np.arange(101))))

    assert shades(spread.scale(Reach.ALL)) < 6
    assert min(shades(spread.scale()), shades(spread.scale(is_log=True))) > 50
    uneven = np.delete(values, 7, -1) * np.array([1, 1, 1, 1e6])[:, None, None]
    whole, scale = Cut.whole(uneven.shape), Spread.of(uneven).scale(Reach.ALL)
    assert shades(scale, uneven) < 6 < 50 < shades(scale, uneven, by_tile=True)


def test_three_channels_are_a_colour_image():
    image = np.zeros((2, 2, 3), np.float32)
    image[0, 0, 0], image[1, 0, 2], image[1, 1, 1] = 1, 0.5, np.nan
    cut = Cut(image.shape, (0, 1), ((2, 0),))
    sheet = ImageSheet("x", image, Health.of(image), cut, 2, colours.ColourScale(0, 1))
    pixels = sheet.table[sheet.codes_under(np.arange(3), np.arange(3))][..., :3]
    assert pixels[:, 0].tolist() == [[1, 0, 0], [0, 0, 0.5]]
    assert np.allclose(pixels[1, 1] * 255, colours.MARKS[colours.NAN])
    assert sheet.cells_of(sheet.elements_at((0, 1, 0))).tolist() == [[0, 1, 0]] * 3


def test_the_attention_matrix_is_pinned_resized_dumped_and_found_again(open_app, tmp_path):
    def pin_the_matrix():
        window.press("ctrl+f")
        window.type("layer 1 attention")
        window.click("views.tensors")
        window.click("views.tensors.inside1.pin")
        return window.seen["texts"]["pinned0"]

    graph = vkviz.Graph()
    x = graph.input("x", (1, 1, graph.dim("length", 6, max=32), 4))
    for layer in range(2):
        x = x.attention(x, x, name=f"layer{layer}.attention")
    graph.output(x)
    graph.save(tmp_path / "model.json")
    window = open_app("model.json")
    window.press("F5")
    pin_the_matrix()
    window.click("views.tensors")
    window.click("views.tensors.reads0.pin")
    window.click("shapes.fill0")
    window.fill("shapes.fill0.numbers", "[[[[1, 7, 2, 0], [0, 1, 0, 1]]]]")
    ((*_, length, _),) = window.drag(window.at("shapes.dim0", 0.2), window.at("shapes.dim0", 0.1))["shapes"].values()
    assert "yours, repeated from 1×1×2×4" in window.said("shapes")
    assert f"1×1×{length}×4" in window.said("pinned1")
    (summary,) = (line for line in window.seen["texts"]["pinned0"] if line.startswith("min 0"))
    window.press("ctrl+d")
    window.type("dump.npz")
    window.press("ctrl+o")
    window.type("dump.npz")
    assert not window.seen["texts"]["pinned0"]
    start, _, end = summary.partition("…")  # beside another pin it had less room
    assert any(line.startswith(start) and line.endswith(end) for line in pin_the_matrix())
