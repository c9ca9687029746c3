"""Colours and fonts. Colour is kept for meaning, in hues that colour-blind eyes can tell apart."""

from pathlib import Path

import dearpygui.dearpygui as dpg

Colour = tuple[int, int, int] | tuple[int, int, int, int]

CANVAS = (19, 21, 25)
PANEL = (26, 29, 34)
RAISED = (38, 42, 50)
HOVERED = (50, 56, 66)
LINE = (58, 64, 75)
EDGE = (98, 106, 120)
FAINT = (112, 120, 133)
DIM = (152, 160, 172)
TEXT = (222, 226, 232)
SELECTED = (86, 180, 233)
SELECTED_FILL = (34, 62, 84)
DONE = (0, 170, 130)
NEXT = (240, 190, 60)
FAULT = (255, 122, 89)
CLEAR = (0, 0, 0, 0)

TEXT_SIZE = 15
MONO_SIZE = 14
CHARACTER_WIDTH = 0.52  # of the monospaced font, as a share of its size

MONO = "font.mono"
TITLE = "font.title"
HEADING = "font.heading"
ACCENTED = "theme.accented"
FLUSH = "theme.flush"
CARD = "theme.card"

_COLOURS: dict[Colour, str] = {
    CANVAS: "DockingEmptyBg TitleBg TitleBgActive TitleBgCollapsed Tab TabDimmed MenuBarBg ScrollbarBg",
    PANEL: "WindowBg PopupBg TabSelected TabDimmedSelected",
    RAISED: "Button FrameBg TabHovered TableBorderLight Separator",
    HOVERED: "ButtonHovered FrameBgHovered FrameBgActive HeaderHovered ScrollbarGrab",
    LINE: "Border ButtonActive ScrollbarGrabHovered ScrollbarGrabActive",
    SELECTED_FILL: "Header HeaderActive TextSelectedBg DockingPreview",
    SELECTED: "CheckMark SeparatorHovered SeparatorActive",
    (58, 104, 138): "SliderGrab",
    (70, 128, 170): "SliderGrabActive",
    TEXT: "Text",
    FAINT: "TextDisabled",
    CLEAR: "ChildBg TabSelectedOverline TabDimmedSelectedOverline ResizeGrip NavCursor",
    (0, 0, 0, 140): "ModalWindowDimBg",
}
_STYLES: dict[str, tuple[float, ...]] = {
    "WindowPadding": (10, 8),
    "FramePadding": (8, 4),
    "ItemSpacing": (8, 6),
    "CellPadding": (4, 2),
    "FrameRounding": (3,),
    "GrabRounding": (3,),
    "ChildRounding": (4,),
    "PopupRounding": (4,),
    "TabRounding": (3,),
    "WindowBorderSize": (0,),
    "ScrollbarSize": (10,),
}


def install() -> None:
    fonts = Path(__file__).parent / "fonts"
    with dpg.font_registry():
        dpg.bind_font(dpg.add_font(str(fonts / "DejaVuSans.ttf"), TEXT_SIZE))
        dpg.add_font(str(fonts / "DejaVuSans.ttf"), 18, tag=HEADING)
        dpg.add_font(str(fonts / "DejaVuSans.ttf"), 38, tag=TITLE)
        dpg.add_font(str(fonts / "DejaVuSansMono.ttf"), MONO_SIZE, tag=MONO)
    _theme("theme", _COLOURS, _STYLES)
    _theme(ACCENTED, {SELECTED_FILL: "Button"}, {})
    _theme(FLUSH, {CANVAS: "WindowBg"}, {"WindowPadding": (0, 0)})
    _theme(CARD, {PANEL: "ChildBg", RAISED: "Border"}, {"WindowPadding": (12, 10)})
    dpg.bind_theme("theme")


def _theme(tag: str, colours: dict[Colour, str], styles: dict[str, tuple[float, ...]]) -> None:
    with dpg.theme(tag=tag):
        with dpg.theme_component(dpg.mvAll):
            for colour, names in colours.items():
                for name in names.split():
                    dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{name}"), colour)
            for name, values in styles.items():
                dpg.add_theme_style(getattr(dpg, f"mvStyleVar_{name}"), *values)
        with dpg.theme_component(dpg.mvButton, enabled_state=False):
            for name in ("Button", "ButtonHovered", "ButtonActive"):
                dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{name}"), PANEL)
            dpg.add_theme_color(dpg.mvThemeCol_Text, FAINT)
