"""Main-thread CPU time of a frame while panning 50,000 nodes and zooming a 4096 x 4096 slice. It needs a display.

"Own" leaves out the toolkit's rendering, which without a GPU is the software rasteriser's time.
"""

import time
from collections.abc import Iterable
from contextlib import closing
from itertools import count, repeat
from unittest.mock import patch

import dearpygui.dearpygui as dpg
import numpy as np
from layout import transformer_like

from vkviz.gui.app import App
from vkviz.gui.control import opening
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.document import Document
from vkviz.gui.control.preferences import Preferences
from vkviz.gui.display import find_screen
from vkviz.gui.launch import open_window
from vkviz.gui.widgets.canvas import Canvas, Mouse
from vkviz_runtime.graph import Graph, Input, Output
from vkviz_runtime.tensor import DType, TensorSpec

_FRAMES = 120


def report(title: str, app: App, canvas: Canvas, mice: Iterable[Mouse]) -> None:
    render, own, whole = dpg.render_dearpygui_frame, [], []

    def timed_render() -> None:
        own.append(time.thread_time() - start)
        render()

    with patch.object(dpg, "render_dearpygui_frame", timed_render), patch.object(canvas, "poll", iter(mice).__next__):
        for _ in range(_FRAMES):
            start = time.thread_time()
            app.frame(may_sleep=False)
            whole.append(time.thread_time() - start)
    print(f"{title:32}", *(f"{1e3 * np.percentile(each, rank):9.1f}" for each in (own, whole) for rank in (50, 95)))


def pan(app: App) -> None:
    opening.open_document(app.controller, Document(transformer_like(50000)))
    app.settle()
    app.graph.folding.fold_all(False)
    app.settle()
    view = app.graph.view
    view.fit()
    for zoom in (view.zoom, 0.02, 0.15, 0.4, 0.68, 1.0):
        view.zoom_at(view.centre_of("abs_25000"), zoom)
        drag = Mouse((300, 300), dragged=(0, -min(9, zoom * 2000)), pressed_at=(300, 300))
        report(f"pan at {zoom:.2%}", app, view.canvas, repeat(drag))


def zoom(app: App) -> None:
    spec = TensorSpec((4096, 4096), DType.FLOAT32)
    opening.open_document(app.controller, Document(Graph((Input("x", spec),), (), (Output("y", "x"),), {})))
    app.settle()
    turns = (Mouse((300, 200), (1, -1)[frame // 24 % 2]) for frame in count())
    report("zoom a slice in and out", app, app.views.tensor.slice.canvas, turns)


def main() -> None:
    print(f"{'ms':32}   own p50   own p95 whole p50 whole p95")
    with (
        closing(Controller({"device": "reference"})) as controller,
        closing(open_window(controller, find_screen(), Preferences())) as app,
    ):
        pan(app)
        zoom(app)


if __name__ == "__main__":
    main()
