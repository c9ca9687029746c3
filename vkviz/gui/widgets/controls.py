"""Small controls that several panels use."""

import textwrap
from collections.abc import Callable, Mapping
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.gui.widgets import theme
from vkviz.layout import palette
from vkviz.layout.palette import Colour


class Switch:
    """A row of buttons, of which one is chosen. A button's tag is the switch's, a dot and its label in lower case."""

    def __init__(self, tag: str, tips: Mapping[str, str], on_change: Callable[[], None] = lambda: None) -> None:
        self._tags = {label: f"{tag}.{label.lower()}" for label in tips}
        self._on_change: Callable[[], None] = lambda: None
        with dpg.group(horizontal=True, horizontal_spacing=2) as self.group:
            for label, tip in tips.items():
                with_tip(dpg.add_button(label=label, tag=self._tags[label], callback=partial(self.choose, label)), tip)
        self.choose(next(iter(tips)))
        self._on_change = on_change

    def choose(self, label: str) -> None:
        self.chosen = label
        for each, tag in self._tags.items():
            dpg.bind_item_theme(tag, theme.ACCENTED if each == label else 0)
        self._on_change()


def with_tip(item: int | str, tip: str) -> None:
    with dpg.tooltip(item, delay=0.4) as tooltip:
        dpg.add_text(tip, wrap=theme.px(360))
    dpg.set_item_user_data(item, tooltip)


def show_with_tip(item: int | str, is_shown: bool) -> None:
    """The tip of a hidden item would appear over the item before it."""
    for each in (item, dpg.get_item_user_data(item)):
        dpg.configure_item(each, show=is_shown)


def add_line(tag: str, colour: Colour = palette.DIM) -> None:
    dpg.add_text(tag=tag, color=colour, wrap=0, show=False)


def set_line(tag: str, text: str) -> None:
    """An empty line takes no room."""
    dpg.configure_item(tag, default_value=text, show=bool(text))


def wrapped(text: str, width: float) -> str:
    """Broken at spaces only. The toolkit would break a number after its decimal point."""
    size = dpg.get_text_size(text)
    columns = int(0.94 * len(text) * width / size[0]) if size and size[0] else len(text)
    return textwrap.fill(text, max(columns, 20), break_on_hyphens=False)
