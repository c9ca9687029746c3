"""The searchable list of what can be added to a graph."""

import difflib
import textwrap
from functools import cache, partial

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.formats.building.arguments import operand_names
from vkviz.gui.builder.editor import INPUT, Editor, Spot
from vkviz.gui.widgets import theme
from vkviz_runtime.ops import REGISTRY

_SIZE = (560, 400)
_NAME_WIDTH, _FOOTER = 170, 64
_COLUMNS = 50  # of a meaning in the list
_FIRST = (INPUT, "add", "mul", "matmul", "softmax", "layer_norm", "convolution", "relu", "reshape", "split", "custom")


@cache
def meanings() -> dict[str, str]:
    docs = {kind: " ".join((each.__doc__ or "").replace("`", "").split()) for kind, each in sorted(REGISTRY.items())}
    docs[INPUT] = "A tensor that the caller gives. Its shape may have dynamic dims."
    return {kind: docs[kind] for kind in (*_FIRST, *docs)}


def matches(query: str) -> list[str]:
    """The name itself, names that start so or hold every word, and then meanings that do. Or else a near miss."""
    words = query.lower().replace("_", " ").split()
    joined = "".join(words)

    def rank(kind: str) -> int:
        name, meaning = kind.replace("_", ""), meanings()[kind].lower()
        in_name, anywhere = (all(word in text for word in words) for text in (name, f"{name} {meaning}"))
        return [name == joined, name.startswith(joined), in_name, anywhere, True].index(True)

    found = sorted((kind for kind in meanings() if rank(kind) < 4), key=rank)
    return found or difflib.get_close_matches("_".join(words), meanings(), n=5)


class OperatorPalette:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._spot = Spot()
        self._query: str | None = None
        self._kinds: list[str] = []
        self._rows: list[int | str] = []
        self._current = 0
        with dpg.window(tag="palette", popup=True, show=False, no_saved_settings=True, no_move=True):
            hint, width = "Add an operator: type a name or what it does", theme.px(_SIZE[0] - 20)
            dpg.add_input_text(tag="palette.search", hint=hint, width=width)
            dpg.add_child_window(
                tag="palette.list", width=width, height=theme.px(_SIZE[1] - _FOOTER - 56), border=False
            )
            dpg.add_separator()
            with dpg.child_window(width=width, height=theme.px(_FOOTER), border=False, no_scrollbar=True):
                dpg.bind_item_font(dpg.add_text(tag="palette.call"), theme.MONO)
                dpg.add_text(tag="palette.meaning", color=palette.DIM, wrap=0)
        dpg.bind_item_theme("palette.list", theme.LISTED)

    @property
    def is_open(self) -> bool:
        return bool(dpg.is_item_shown("palette"))

    def open(self, spot: Spot) -> None:
        """By the pointer if the box will go there, and otherwise at the top of the graph."""
        with self._editor.telling():
            self._editor.check_editable()
        if not self._editor.can_edit:
            return
        self._spot, self._query = spot, None
        left, top = dpg.get_mouse_pos(local=False) if spot.place else dpg.get_item_rect_min("graph.canvas")
        room = dpg.get_viewport_client_width(), dpg.get_viewport_client_height()
        corner = [
            max(min(at, side - theme.px(size)), 0) for at, side, size in zip((left, top), room, _SIZE, strict=True)
        ]
        dpg.set_value("palette.search", "")
        dpg.configure_item("palette", show=True, pos=corner)
        dpg.focus_item("palette.search")

    def close(self) -> None:
        dpg.hide_item("palette")

    def update(self) -> None:
        if not self.is_open:
            return
        if (query := dpg.get_value("palette.search")) != self._query:
            self._query = query
            self._list(matches(query))
        if steps := dpg.is_key_pressed(dpg.mvKey_Down) - dpg.is_key_pressed(dpg.mvKey_Up):
            self._point_at(self._current + steps)
        if self._kinds and any(map(dpg.is_key_pressed, (dpg.mvKey_Return, dpg.mvKey_NumPadEnter))):
            self._add(self._kinds[self._current])
        elif not (dpg.is_item_active("palette.search") or dpg.is_mouse_button_down(dpg.mvMouseButton_Left)):
            dpg.focus_item("palette.search")

    def _list(self, kinds: list[str]) -> None:
        self._kinds, self._rows, self._current = kinds, [], 0
        dpg.delete_item("palette.list", children_only=True)
        with dpg.table(parent="palette.list", header_row=False):
            dpg.add_table_column(width_fixed=True, init_width_or_weight=theme.px(_NAME_WIDTH))
            dpg.add_table_column()
            for kind in kinds:
                with dpg.table_row():
                    add = partial(self._add, kind)
                    self._rows.append(
                        dpg.add_selectable(label=kind, tag=f"palette {kind}", span_columns=True, callback=add)
                    )
                    dpg.add_text(textwrap.shorten(meanings()[kind], _COLUMNS, placeholder=" …"), color=palette.FAINT)
        self._point_at(0)

    def _point_at(self, row: int) -> None:
        if not self._kinds:
            dpg.set_value("palette.call", "")
            dpg.set_value("palette.meaning", "No operator matches. A custom node runs a shader of your own.")
            return
        dpg.set_value(self._rows[self._current], False)
        self._current = row % len(self._kinds)
        dpg.set_value(self._rows[self._current], True)
        kind = self._kinds[self._current]
        dpg.set_value("palette.call", _call(kind))
        dpg.set_value("palette.meaning", meanings()[kind])
        pitch = (dpg.get_y_scroll_max("palette.list") + dpg.get_item_height("palette.list")) / len(self._kinds)
        dpg.set_y_scroll("palette.list", max(self._current - 6, 0) * pitch)

    def _add(self, kind: str) -> None:
        self.close()
        self._editor.add(kind, self._spot)


def _call(kind: str) -> str:
    if kind == INPUT:
        return kind
    names, takes_more = operand_names(kind)
    parts = ", ".join([*names, "…"] if takes_more else names), ", ".join(REGISTRY[kind].__match_args__)
    return palette.shortened(f"{kind}({'; '.join(filter(None, parts))})", 72)
