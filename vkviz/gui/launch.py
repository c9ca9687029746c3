"""Start the app, for a person or for a screenshot."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vkviz.formats.tensor_files import replacing
from vkviz.gui.controller import Action, Controller
from vkviz.gui.display import screen_size
from vkviz_runtime.errors import InputError, SetupError
from vkviz_runtime.graph import Graph

if TYPE_CHECKING:
    from vkviz.gui.app import App

_PREFERRED_SIZE = (1600, 960)
_SECONDS_FOR_SCREENSHOT = 20
_PNG_ENDING = b"IEND\xaeB`\x82"


def launch(graph: Graph | None, settings: dict[str, Any], prepare: Action, screenshot: Path | None = None) -> None:
    """`settings` are Session keywords, and `prepare` gives the first session its inputs."""
    if screenshot and screenshot.suffix.lower() != ".png":
        raise InputError(f"a screenshot's name ends in .png, unlike {screenshot}")
    with closing(open_window(graph, settings, prepare)) as app:
        if graph:
            _settle(app)
            if app.controller.state.snapshot is None and app.controller.last_error:
                raise app.controller.last_error
        if screenshot:
            app.controller.run()
            _settle(app)
            _save_window(app, screenshot)
            if app.controller.last_error:
                raise app.controller.last_error
        while app.is_open and not screenshot:
            app.frame()


def open_window(graph: Graph | None, settings: dict[str, Any], prepare: Action) -> "App":
    screen = screen_size() or _PREFERRED_SIZE
    controller = Controller(settings)
    if graph:
        controller.open_graph(graph, prepare)  # the device starts while the window does
    from vkviz.gui.app import App  # importing it needs the libraries that `screen_size` has just found

    return App(controller, (min(screen[0], _PREFERRED_SIZE[0]), min(screen[1], _PREFERRED_SIZE[1])))


def _settle(app: "App") -> None:
    while app.is_open and (app.controller.worker.is_busy or not app.is_settled):
        app.frame(may_sleep=False)


def _save_window(app: "App", path: Path) -> None:
    import dearpygui.dearpygui as dpg

    with tempfile.TemporaryDirectory(prefix="vkviz-") as folder:
        picture, deadline = Path(folder, "window.png"), time.monotonic() + _SECONDS_FOR_SCREENSHOT
        dpg.output_frame_buffer(str(picture))
        while not (picture.exists() and picture.read_bytes().endswith(_PNG_ENDING)):  # it is written some frames later
            if time.monotonic() > deadline:
                raise SetupError("the display did not deliver a picture of the window")
            app.frame(may_sleep=False)
        with replacing(path) as draft:
            draft.write_bytes(picture.read_bytes())
