"""A row of controls that goes on in further rows where its panel is too narrow."""

from collections.abc import Iterator
from contextlib import contextmanager

import dearpygui.dearpygui as dpg

from vkviz.gui.widgets import theme

_PADDING = 20  # of a panel, on both sides together


class Flow:
    def __init__(self, spacing: int = 8) -> None:
        self.group, self._spacing = dpg.add_group(), theme.px(spacing)
        self._rows = [self._new_row()]
        self._places: dict[int, int] = {}  # each item's row

    @contextmanager
    def filling(self) -> Iterator[None]:
        dpg.push_container_stack(self._rows[0])
        yield
        dpg.pop_container_stack()
        self._places = dict.fromkeys(dpg.get_item_children(self._rows[0], 1), 0)

    def fit(self, window: str, reserved: int = 0) -> None:
        """By the sizes that its items had in the last frame. `reserved` is for what stands beside it."""
        room = dpg.get_item_rect_size(window)[0] - theme.px(_PADDING + reserved)
        places, row, left = {}, 0, 0.0
        for item in self._places:
            if dpg.is_item_shown(item) and not dpg.get_item_type(item).endswith("mvTooltip"):
                width = dpg.get_item_rect_size(item)[0]
                if left and left + width > room:
                    row, left = row + 1, 0
                left += width + self._spacing
            places[item] = row
        if places != self._places:
            self._places = places
            self._rows += [self._new_row() for _ in range(len(self._rows), row + 1)]
            for item, place in places.items():
                dpg.move_item(item, parent=self._rows[place])
            for number, each in enumerate(self._rows):
                dpg.configure_item(each, show=number <= row)

    def _new_row(self) -> int | str:
        row: int | str = dpg.add_group(horizontal=True, horizontal_spacing=self._spacing, parent=self.group)
        return row
