"""How long an edit of a large graph takes to be drawn, and to have run. It needs a display.

`python benchmarks/editing.py [FILE]`; without a file, the graph has 2,000 nodes. All blocks are unfolded.
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from layout import transformer_like

from vkviz.formats.loading import load
from vkviz.gui.app import App
from vkviz.gui.builder.editor import Spot
from vkviz.gui.control import opening, stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.document import Document
from vkviz.gui.control.preferences import Preferences
from vkviz.gui.display import find_screen
from vkviz.gui.launch import open_window

_REPEATS = 5


def report(title: str, app: App, edit: Callable[[], None]) -> None:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        edit()
        app.frame(may_sleep=False)
        drawn = time.perf_counter()
        while app.controller.worker.is_busy:
            app.frame(may_sleep=False)
        times.append((drawn - start, time.perf_counter() - start))
        app.settle()
    print(f"{title:12}", *(f"{1e3 * statistics.median(each):7.0f}" for each in zip(*times, strict=True)))


def main() -> None:
    graph = load(sys.argv[1]) if sys.argv[1:] else transformer_like(2000)
    with (
        closing(Controller({})) as controller,
        closing(open_window(controller, find_screen(), Preferences())) as app,
    ):
        opening.open_document(controller, Document(graph))
        app.settle()
        app.editor.unlock()
        app.graph.folding.fold_all(False)
        stepping.run(controller)
        app.settle()
        print(f"{len(graph.nodes):,} nodes\n{'ms':12}   drawn     run")
        report("add a node", app, partial(app.editor.add, "neg", Spot(source=graph.outputs[0].value)))
        report("undo", app, app.editor.undo)


if __name__ == "__main__":
    main()
