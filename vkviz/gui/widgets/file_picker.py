"""A dialog that picks a file to read, or a path to write."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dearpygui.dearpygui as dpg

from vkviz import wording
from vkviz.drawing import palette
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import centred, dialog

TENSOR_SUFFIXES = (".npz", ".safetensors")

_SIZE = (640, 460)
_MOST_LISTED = 2000
_FOLDER_COLUMNS = 76


class Request(NamedTuple):
    title: str
    suffixes: Sequence[str]
    accept: Callable[[Path], None]
    hint: str
    new_name: str | None = None  # the suggested name, if the file is to be written


class FilePicker:
    def __init__(self) -> None:
        self._folder = Path.cwd()
        self._warned_of: Path | None = None
        self._frames_until_focus = 0
        with dialog("picker", modal=True, autosize=False, no_resize=True):
            dpg.add_text(tag="picker.folder", color=palette.DIM)
            dpg.add_child_window(tag="picker.list", height=theme.px(-92))
            dpg.add_input_text(tag="picker.name", width=-1, on_enter=True, auto_select_all=True, callback=self._submit)
            dpg.add_text(tag="picker.hint", wrap=0)
            with dpg.group(horizontal=True, indent=theme.px(_SIZE[0] - 228)):
                dpg.add_button(label="Cancel", width=theme.px(100), callback=self.close)
                dpg.add_button(tag="picker.accept", width=theme.px(100), callback=self._submit)
        dpg.bind_item_theme("picker.accept", theme.ACCENTED)

    @property
    def is_open(self) -> bool:
        return bool(dpg.is_item_shown("picker"))

    def ask(self, request: Request) -> None:
        self._request, self._warned_of = request, None
        width, height = map(theme.px, _SIZE)
        dpg.configure_item("picker", label=request.title, show=True, pos=centred(*_SIZE), width=width, height=height)
        self._enter(self._folder)

    def close(self) -> None:
        dpg.hide_item("picker")

    def update(self) -> None:
        # A field can take the focus only once its window has been drawn.
        self._frames_until_focus -= 1
        if self._frames_until_focus == 0:
            dpg.focus_item("picker.name")

    def _enter(self, folder: Path) -> None:
        try:
            entries = self._entries(folder)
        except OSError as error:
            self._say(f"Cannot list {folder}: {error.strerror}", palette.FAULT)
            return
        self._folder = folder
        dpg.set_value("picker.folder", palette.shortened(wording.printable(folder), _FOLDER_COLUMNS))
        dpg.set_value("picker.name", self._request.new_name or "")
        dpg.delete_item("picker.list", children_only=True)
        for label, path in [("../", folder.parent), *entries[:_MOST_LISTED]]:
            pick = partial(self._pick, path)
            dpg.add_selectable(
                label=wording.printable(label), parent="picker.list", disable_popup_close=True, callback=pick
            )
        self._say(self._request.hint, palette.FAINT)

    def _entries(self, folder: Path) -> list[tuple[str, Path]]:
        """Its folders and then its files of the wanted kinds, each with a label."""
        folders, files = [], []
        for path in sorted(folder.iterdir(), key=lambda each: each.name.casefold()):
            with suppress(OSError):  # one that cannot be looked at
                if path.is_dir():
                    folders.append((f"{path.name}/", path))
                elif path.suffix.lower() in self._request.suffixes:
                    files.append((f"{path.name}    ({wording.amount(path.stat().st_size)})", path))
        return [(label, path) for label, path in folders + files if not label.startswith(".")]

    def _pick(self, path: Path) -> None:
        if path.is_dir() or self._request.new_name is None:
            self._take(path)
        else:
            self._enter(self._folder)
            dpg.set_value("picker.name", wording.printable(path.name))

    def _submit(self) -> None:
        typed = dpg.get_value("picker.name").strip().strip("'\"")  # file managers copy paths with quotes
        try:
            self._take(self._folder / Path(typed).expanduser())
        except (OSError, RuntimeError) as error:  # a name that is too long, or ~ before no user's name
            self._say(f"That is not a path: {getattr(error, 'strerror', error)}", palette.FAULT)

    def _take(self, path: Path) -> None:
        is_saving = self._request.new_name is not None
        if path.is_dir():
            self._enter(path.resolve())
        elif not is_saving and not path.exists():
            self._say(f"There is no file named {path.name}.", palette.FAULT)
        elif is_saving and path.exists() and path != self._warned_of:
            self._say(f"{path.name} exists. Replace it?", palette.NEXT)
            self._warned_of = path
            dpg.set_item_label("picker.accept", "Replace")
        else:
            self._folder = path.parent if path.parent.is_dir() else self._folder
            self.close()
            self._request.accept(path)

    def _say(self, text: str, colour: palette.Colour) -> None:
        dpg.configure_item("picker.hint", default_value=wording.printable(text), color=colour)
        dpg.set_item_label("picker.accept", "Open" if self._request.new_name is None else "Save")
        self._frames_until_focus = 2
