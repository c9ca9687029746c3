"""Which two dims of a tensor are drawn, and where it is cut along the others."""

from collections.abc import Sequence
from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.gui.sheets.values import Cut
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.controls import menu_button
from vkviz_runtime.limits import MAX_RANK
from vkviz_runtime.tensor import Shape

_CHANNELS = 3


class Slicing:
    def __init__(self, tag: str) -> None:
        self._tag = tag
        self.shape: Shape = ()
        self._plane: tuple[int, ...] = ()  # the dims along the rows and the columns
        self._position = [0] * MAX_RANK  # along each other dim

    def add_menu(self) -> None:
        with menu_button("Dims", f"{self._tag}.plane"):
            for side, label in enumerate(("Rows", "Columns")):
                choose = partial(self._choose_dim, side)
                dpg.add_combo(label=label, tag=f"{self._tag}.side{side}", width=theme.px(130), callback=choose)

    def add_sliders(self) -> None:
        for dim in range(MAX_RANK):
            slide = partial(self._slide, dim)
            dpg.add_slider_int(tag=f"{self._tag}.slider{dim}", clamped=True, show=False, callback=slide)

    @property
    def channel_dim(self) -> int | None:
        """The one whose neighbours can be red, green and blue."""
        others = [dim for dim, size in enumerate(self.shape) if size >= _CHANNELS and dim not in self._plane]
        return min(reversed(others), key=lambda dim: self.shape[dim] != _CHANNELS, default=None)

    def adopt(self, shape: Shape) -> None:
        """A tensor of the same rank keeps the slice, so that stepping compares like with like."""
        was_chosen = self._plane != Cut.whole(self.shape).plane
        if not was_chosen or len(shape) != len(self.shape) or any(shape[dim] == 1 for dim in self._plane):
            self._plane = Cut.whole(shape).plane
        self.shape = shape
        self._show_plane()

    def set_channels_aside(self) -> None:
        """An image may have its channels last."""
        dims = [dim for dim, size in enumerate(self.shape) if size > 1]
        if len(dims) > 2 and self.shape[-1] in (_CHANNELS, _CHANNELS + 1) and self.shape[dims[-3]] > _CHANNELS + 1:
            self._plane = dims[-3], dims[-2]
            self._show_plane()

    def go_to(self, index: Sequence[int]) -> None:
        self._position[: len(index)] = index

    def show(self, room: float, *, is_grid: bool, is_image: bool) -> Cut:
        """The sliders share `room`."""
        fixed = [] if is_grid else [dim for dim in range(len(self.shape)) if dim not in self._plane]
        sliding = [dim for dim in fixed if self.shape[dim] > 1]
        for dim in range(MAX_RANK):
            taken = _CHANNELS if is_image and dim == self.channel_dim else 1
            last = max(self.shape[dim] - taken, 0) if dim < len(self.shape) else 0
            self._position[dim] = min(self._position[dim], last)
            dpg.configure_item(
                f"{self._tag}.slider{dim}",
                show=dim in sliding and last > 0,
                default_value=self._position[dim],
                max_value=last,
                format=f"dim {dim}: %d of 0…{last}",
                width=max(int(room / max(len(sliding), 1)) - theme.px(8), theme.px(40)),
            )
        dpg.configure_item(f"{self._tag}.plane", enabled=len(self.shape) > 1)
        return Cut(self.shape, self._plane, tuple((dim, self._position[dim]) for dim in fixed))

    def _labels(self) -> list[str]:
        return [f"dim {dim} ({size})" for dim, size in enumerate(self.shape)]

    def _show_plane(self) -> None:
        for side, dim in enumerate(self._plane):
            dpg.configure_item(f"{self._tag}.side{side}", items=self._labels(), default_value=self._labels()[dim])

    def _choose_dim(self, side: int) -> None:
        chosen, plane = self._labels().index(dpg.get_value(f"{self._tag}.side{side}")), list(self._plane)
        plane[1 - side] = plane[side] if plane[1 - side] == chosen else plane[1 - side]
        plane[side] = chosen
        self._plane = tuple(plane)
        self._show_plane()

    def _slide(self, dim: int) -> None:
        self._position[dim] = dpg.get_value(f"{self._tag}.slider{dim}")
