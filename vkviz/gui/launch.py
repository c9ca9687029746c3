"""Start the app, for a person or for a screenshot."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vkviz.formats.saving import replacing
from vkviz.gui.control.controller import Action, Controller
from vkviz.gui.control.document import Document
from vkviz.gui.control.preferences import Preferences
from vkviz.gui.display import screen_size
from vkviz_runtime.errors import InputError, SetupError

if TYPE_CHECKING:
    from vkviz.gui.app import App

_PREFERRED_SIZE = (1920, 1080)
_SECONDS_FOR_SCREENSHOT = 20
_PNG_ENDING = b"IEND\xaeB`\x82"


def launch(
    document: Document | None, settings: dict[str, Any], prepare: Action, screenshot: Path | None = None
) -> None:
    """`settings` are Session keywords, and `prepare` gives the first session its inputs."""
    if screenshot and screenshot.suffix.lower() != ".png":
        raise InputError(f"a screenshot's name ends in .png, unlike {screenshot}")
    screen = screen_size() or _PREFERRED_SIZE
    with closing(Controller(settings)) as controller:
        if document:
            controller.open_document(document, prepare)  # the device starts while the window does
        if screenshot:
            _take_screenshot(controller, screen, screenshot)
        else:
            show(controller, screen)


def show(controller: Controller, screen: tuple[int, int], frame: Callable[["App"], None] | None = None) -> None:
    """Until the user quits."""
    preferences = Preferences.load()
    with closing(open_window(controller, screen, preferences)) as app:
        _wait_for_first_file(app)
        app.recovery.offer()
        while app.is_open:
            (frame or type(app).frame)(app)
        preferences.panels = app.panel_settings() if app.menus.keeps_panels else ""
    preferences.save()


def open_window(controller: Controller, screen: tuple[int, int], preferences: Preferences) -> "App":
    from vkviz.gui.app import App  # importing it needs the libraries that `screen_size` looks for

    width, height = (
        min(room, round(side * preferences.scale)) for room, side in zip(screen, _PREFERRED_SIZE, strict=True)
    )
    return App(controller, (width, height), preferences)


def _wait_for_first_file(app: "App") -> None:
    controller = app.controller
    if controller.is_busy and not controller.state.snapshot:
        while app.is_open and controller.worker.is_busy and not controller.state.snapshot:
            app.frame()
        if not controller.state.snapshot and controller.last_error:
            raise controller.last_error


def _take_screenshot(controller: Controller, screen: tuple[int, int], path: Path) -> None:
    with closing(open_window(controller, screen, Preferences())) as app:
        _wait_for_first_file(app)
        controller.run()
        _settle(app)
        _save_window(app, path)
        if controller.last_error:
            raise controller.last_error


def _settle(app: "App") -> None:
    while app.is_open and (app.controller.is_busy or not app.is_settled):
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
