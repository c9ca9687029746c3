"""CPU time from the start of Python until the window shows a capture's graph, and of its frames. It needs a display.

python benchmarks/capture_window.py FILE.gfxr

A frame's time is the main thread's, without the toolkit's rendering.
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from unittest.mock import patch

import dearpygui.dearpygui as dpg
import numpy as np

from vkviz.formats.loading import load_capture
from vkviz.gui.app import App
from vkviz.gui.control import opening, stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.document import Document
from vkviz.gui.control.preferences import Preferences
from vkviz.gui.display import find_screen
from vkviz.gui.launch import open_window

_STEPS = 20


def report(title: str, app: App, action: Callable[[], object], times: int = 1) -> None:
    render, frames, began = dpg.render_dearpygui_frame, [], time.thread_time()

    def timed_render() -> None:
        nonlocal began
        frames.append(time.thread_time() - began)
        render()
        began = time.thread_time()

    with patch.object(dpg, "render_dearpygui_frame", timed_render):
        for _ in range(times):
            action()
            app.settle()
    print(f"{title:36}", *(f"{1e3 * np.percentile(frames, rank):9.1f}" for rank in (50, 95, 100)))


def use(app: App) -> None:
    controller, graph = app.controller, app.graph
    assert graph.shown
    middle = graph.shown.root.nodes[len(graph.shown.root.nodes) // 2].name

    def pan() -> None:
        graph.view.origin = graph.view.origin - (0, 9)

    print(f"{'ms':36}    median       p95   slowest")
    report("the rest of opening", app, lambda: None)
    report("a step", app, partial(stepping.move, controller, stepping.forward), _STEPS)
    report("unfolding down to the middle command", app, partial(graph.go_to, middle))
    report("panning there", app, pan, _STEPS)
    report("a search", app, partial(dpg.set_value, "graph.search", "copy"))
    report("filtering the list", app, partial(dpg.set_value, "dispatches.filter", "copy"))


def main() -> None:
    imported = time.process_time()
    document = Document(load_capture(sys.argv[1]))
    read = time.process_time()
    with closing(Controller({})) as controller:
        opening.open_document(controller, document)
        with closing(open_window(controller, find_screen(), Preferences())) as app:
            while not (app.graph.shown or controller.last_error):
                app.frame()
            shown = time.process_time()
            parts = f"{imported:.2f} importing, {read - imported:.2f} reading, {shown - read:.2f} the rest"
            print(f"The graph shows after {shown:.2f} s: {parts}.")
            use(app)


if __name__ == "__main__":
    main()
