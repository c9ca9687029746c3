"""Wrapped text in which names are links."""

import re
from collections.abc import Callable, Container
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import wrapped

_NAME = re.compile(r"([\w/@]+(?:[.:]+[\w/@]+)*)")


def add_link(label: str, action: Callable[[], object], tag: str | int = 0) -> None:
    dpg.bind_item_theme(dpg.add_button(label=label.replace("##", "#"), tag=tag, callback=partial(action)), theme.LINK)


def add_prose(
    text: str,
    width: float,
    colour: palette.Colour = palette.TEXT,
    names: Container[str] = (),
    follow: Callable[[str], object] = lambda _: None,
) -> None:
    """A name of letters alone, such as `to` or `mean`, is no link: it could be a word of the sentence."""
    with dpg.group() as group:
        for line in wrapped(text, width).splitlines():
            with dpg.group(horizontal=True):
                plain = ""
                for part in _NAME.split(line):
                    if part in names and not part.isalpha() and not part.isdigit():
                        if plain:
                            dpg.add_text(plain, color=colour)
                        add_link(part, partial(follow, part))
                        plain = ""
                    else:
                        plain += part
                if plain:
                    dpg.add_text(plain, color=colour)
    dpg.bind_item_theme(group, theme.RUNNING_TEXT)
