"""As frames.py, for the profiler's timeline and table with 50,000 dispatches. It needs a display."""

import json
from contextlib import closing
from itertools import count, cycle

from common import scratch_folder
from frames import report
from scale import layered_graph

from vkviz.gui.control import opening
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.preferences import Preferences
from vkviz.gui.display import find_screen
from vkviz.gui.launch import open_window
from vkviz.gui.widgets.canvas import Mouse


def main() -> None:
    print(f"{'ms':32}   own p50   own p95 whole p50 whole p95")
    with (
        scratch_folder() as folder,
        closing(Controller({})) as controller,
        closing(open_window(controller, find_screen(), Preferences())) as app,
    ):
        (folder / "graph.json").write_text(json.dumps(layered_graph(50000)), encoding="utf-8")
        opening.open_file(controller, folder / "graph.json")
        app.settle()
        app.views.switch.choose("Cost")
        app.views.cost.switch.choose("Time")
        for _ in range(2):  # the view asks for its profile in its second frame
            app.settle()
        profiler = app.views.cost.profiler
        assert profiler.is_current, controller.last_error
        turns = (Mouse((300, 40), (1, -1)[frame // 24 % 2]) for frame in count())
        report("zoom the timeline in and out", app, profiler.timeline.canvas, turns)
        report("scroll the table", app, profiler.table.canvas, cycle([Mouse((200, 100), -40)]))
        heading = Mouse((profiler.table.canvas.size[0] - 30, 10), clicked=True)
        report("sort the table", app, profiler.table.canvas, cycle([heading]))


if __name__ == "__main__":
    main()
