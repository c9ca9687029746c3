"""The widgets' fonts, colours and sizes."""

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.drawing.palette import Colour

MONO = "font.mono"
TITLE = "font.title"
HEADING = "font.heading"
ACCENTED = "theme.accented"
OVERRIDING = "theme.overriding"
PROSE = "theme.prose"
SNUG = "theme.snug"
DENSE = "theme.dense"
UNPADDED = "theme.unpadded"
LISTED = "theme.listed"
SOURCE = "theme.source"
FLUSH = "theme.flush"
LIST = "theme.list"
CARD = "theme.card"
FLOATING = "theme.floating"

_COLOURS: dict[Colour, str] = {
    palette.CANVAS: "DockingEmptyBg TitleBg TitleBgActive TitleBgCollapsed Tab TabDimmed MenuBarBg ScrollbarBg",
    palette.PANEL: "WindowBg PopupBg TableHeaderBg TabSelected TabDimmedSelected",
    palette.RAISED: "Button FrameBg TabHovered TableBorderLight Separator",
    palette.HOVERED: "ButtonHovered FrameBgHovered FrameBgActive HeaderHovered ScrollbarGrab",
    palette.LINE: "Border ButtonActive ScrollbarGrabHovered ScrollbarGrabActive",
    palette.SELECTED_FILL: "Header HeaderActive TextSelectedBg DockingPreview",
    palette.SELECTED: "CheckMark PlotHistogram SeparatorHovered SeparatorActive",
    (58, 104, 138): "SliderGrab",
    (70, 128, 170): "SliderGrabActive",
    palette.TEXT: "Text",
    palette.FAINT: "TextDisabled",
    palette.CLEAR: "ChildBg TabSelectedOverline TabDimmedSelectedOverline ResizeGrip NavCursor",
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


scale = 1.0


def px(size: float) -> int:
    """A length at the user's scale."""
    return round(size * scale)


def install(user_scale: float) -> None:
    global scale
    scale = user_scale
    sans = str(palette.FONTS / "DejaVuSans.ttf")
    with dpg.font_registry():
        dpg.bind_font(dpg.add_font(sans, px(15)))
        dpg.add_font(sans, px(18), tag=HEADING)
        dpg.add_font(sans, px(38), tag=TITLE)
        dpg.add_font(str(palette.MONO_FONT), px(palette.MONO_SIZE), tag=MONO)
    _theme("theme", _COLOURS, _STYLES)
    _theme(ACCENTED, {palette.SELECTED_FILL: "Button"}, {})
    amber, brighter = (palette.mixed(palette.PANEL, palette.CAUTION, share) for share in (0.16, 0.28))
    _theme(
        OVERRIDING,
        {amber: "Button FrameBg", brighter: "ButtonHovered ButtonActive FrameBgHovered", palette.CAUTION: "Text"},
        {},
    )
    _theme(PROSE, {}, {"FramePadding": (6, 1), "ItemSpacing": (8, 3)})
    _theme(SNUG, {}, {"FramePadding": (6, 4)})
    _theme(DENSE, {}, {"FramePadding": (6, 3), "ItemSpacing": (8, 4)})
    _theme(UNPADDED, {}, {"FramePadding": (0, 0)})
    _theme(LISTED, {}, {"FramePadding": (0, 0), "CellPadding": (4, 4), "ItemSpacing": (8, 8)})
    _theme(SOURCE, {palette.CANVAS: "ChildBg FrameBg FrameBgHovered FrameBgActive"}, {"FramePadding": (4, 0)})
    _theme(FLUSH, {palette.CANVAS: "WindowBg"}, {"WindowPadding": (0, 0)})
    _theme(LIST, {}, {"WindowPadding": _STYLES["WindowPadding"]})  # one that opens from a flush window
    _theme(CARD, {palette.PANEL: "ChildBg", palette.RAISED: "Border"}, {"WindowPadding": (12, 10)})
    _theme(
        FLOATING,
        {palette.SELECTED_FILL: "TitleBg TitleBgActive", palette.SELECTED: "Border"},
        {"WindowBorderSize": (1,)},
    )
    dpg.bind_theme("theme")


def _theme(tag: str, colours: dict[Colour, str], styles: dict[str, tuple[float, ...]]) -> None:
    with dpg.theme(tag=tag):
        with dpg.theme_component(dpg.mvAll):
            for colour, names in colours.items():
                for name in names.split():
                    dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{name}"), colour)
            for name, values in styles.items():
                dpg.add_theme_style(getattr(dpg, f"mvStyleVar_{name}"), *map(px, values))
        with dpg.theme_component(dpg.mvButton, enabled_state=False):
            for name in ("Button", "ButtonHovered", "ButtonActive"):
                dpg.add_theme_color(getattr(dpg, f"mvThemeCol_{name}"), palette.PANEL)
            dpg.add_theme_color(dpg.mvThemeCol_Text, palette.FAINT)
