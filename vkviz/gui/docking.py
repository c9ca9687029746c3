"""The panels' first places, as a Dear ImGui settings file."""

from collections.abc import Iterator
from contextlib import contextmanager

import dearpygui.dearpygui as dpg

# The ids that DearPyGui's own dock space has.
_SPACE = "ID=0x08BD597D Window=0x1BBC0F80"
_DOCK_OF = {"shapes": 5, "inspector": 6, "graph": 7, "tensor": 8, "dispatches": 9, "findings": 10}
_SHAPES_HEIGHT = 264


@contextmanager
def panel(title: str, *, scrolls: bool = True) -> Iterator[str]:
    """A docked window. Its tag is its title in lower case."""
    tag = title.lower()
    with dpg.window(
        label=f"{title}###{tag}",
        tag=tag,
        use_internal_label=False,
        no_close=True,
        no_collapse=True,
        no_scrollbar=not scrolls,
        no_scroll_with_mouse=not scrolls,
        no_focus_on_appearing=True,
    ):
        yield tag


def settings(width: int, height: int) -> str:
    left, right, bottom = max(round(width * 0.19), 280), round(width * 0.375), round(height * 0.26)
    top = height - bottom
    windows = (f"[Window][###{name}]\nDockId=0x{dock:08X},0\n\n" for name, dock in _DOCK_OF.items())

    def dock(depth: int, number: int, parent: int, size: tuple[int, int], extra: str = "") -> str:
        extra += "" if "Split" in extra else " HiddenTabBar=1"  # themes do not reach tab bars; a corner shows them
        return f"{'  ' * depth}DockNode ID=0x{number:08X} Parent=0x{parent:08X} SizeRef={size[0]},{size[1]} {extra}\n"

    docks = [
        f"DockSpace {_SPACE} Pos=0,0 Size={width},{height} Split=X\n",
        dock(1, 1, 0x08BD597D, (left, height), "Split=Y"),
        dock(2, _DOCK_OF["shapes"], 1, (left, _SHAPES_HEIGHT)),
        dock(2, _DOCK_OF["inspector"], 1, (left, height - _SHAPES_HEIGHT)),
        dock(1, 2, 0x08BD597D, (width - left, height), "Split=Y"),
        dock(2, 3, 2, (width - left, top), "Split=X"),
        dock(3, _DOCK_OF["graph"], 3, (width - left - right, top), "CentralNode=1"),
        dock(3, _DOCK_OF["tensor"], 3, (right, top)),
        dock(2, 4, 2, (width - left, bottom), "Split=X"),
        dock(3, _DOCK_OF["dispatches"], 4, (round((width - left) * 0.7), bottom)),
        dock(3, _DOCK_OF["findings"], 4, (round((width - left) * 0.3), bottom)),
    ]
    return "".join([*windows, "[Docking][Data]\n", *docks])
