"""Each command once, for the menus, the keys and the list of shortcuts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import dearpygui.dearpygui as dpg

from vkviz.gui import theme
from vkviz.layout import palette

_POINTER = {
    "Wheel": "Zoom at the pointer",
    "Drag": "Pan",
    "Double-click": "Run to a node, unfold a block, or fit the view",
    "Right-click": "Fold the block around a node",
    "Click a cell": "Keep its element lit in every view",
    "Ctrl+click a slider": "Type its value",
}


class Command(NamedTuple):
    menu: str  # or nothing, if it has only a key
    label: str
    keys: str
    action: Callable[[], object]


def add_menu_items(commands: Sequence[Command], menu: str) -> None:
    for each in commands:
        if each.menu == menu:
            dpg.add_menu_item(
                label=each.label, tag=f"menu {each.label}", shortcut=each.keys, callback=partial(_do, each)
            )


def bind_keys(commands: Sequence[Command], may_act: Callable[[], bool]) -> None:
    def press(command: Command) -> None:
        held = {name for name in ("Ctrl", "Shift") if dpg.is_key_down(getattr(dpg, f"mvKey_Mod{name}"))}
        if held == set(command.keys.split("+")[:-1]) and may_act():
            command.action()

    with dpg.handler_registry():
        for each in commands:
            if each.keys:
                dpg.add_key_press_handler(
                    getattr(dpg, f"mvKey_{each.keys.split('+')[-1]}"), callback=partial(press, each)
                )


def add_shortcut_list(commands: Sequence[Command]) -> None:
    rows = {each.keys: each.label.rstrip("…") for each in commands if each.keys} | _POINTER
    floating = {"no_docking": True, "no_saved_settings": True, "no_collapse": True, "autosize": True}
    with (
        dpg.window(tag="shortcuts", label="Shortcuts", show=False, pos=(theme.px(320), theme.px(28)), **floating),
        dpg.table(header_row=False, policy=dpg.mvTable_SizingFixedFit),
    ):
        dpg.add_table_column(width_fixed=True, init_width_or_weight=theme.px(140))
        dpg.add_table_column(width_fixed=True, init_width_or_weight=theme.px(320))
        for keys, label in rows.items():
            with dpg.table_row():
                dpg.add_text(keys, color=palette.SELECTED)
                dpg.add_text(label)
    dpg.bind_item_theme("shortcuts", theme.FLOATING)


def _do(command: Command) -> None:
    command.action()
