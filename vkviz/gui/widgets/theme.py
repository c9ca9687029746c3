"""The widgets' fonts, colours and sizes."""

import dearpygui.dearpygui as dpg

from vkviz.drawing import palette
from vkviz.drawing.palette import Colour

MONO = "font.mono"
TITLE = "font.title"
HEADING = "font.heading"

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
_THEMES: dict[str, tuple[dict[Colour, str], dict[str, tuple[float, ...]]]] = {"theme": (_COLOURS, _STYLES)}


def _theme(colours: dict[Colour, str], **styles: tuple[float, ...]) -> str:
    """Returns the tag that it has once it is installed."""
    _THEMES[tag := f"theme.{len(_THEMES)}"] = colours, styles
    return tag


_BRIGHTER = palette.mixed(palette.CAUTION, palette.TEXT, 0.4)
ACCENTED = _theme({palette.SELECTED_FILL: "Button"})
OVERRIDING = _theme(
    {
        palette.CAUTION: "Button FrameBg PopupBg",
        _BRIGHTER: "ButtonHovered ButtonActive FrameBgHovered Header HeaderHovered HeaderActive",
        palette.CANVAS: "Text",
    }
)
COVERING = _theme({palette.CLEAR: "Button", (*palette.SELECTED, 28): "ButtonHovered ButtonActive"})
PROSE = _theme({}, FramePadding=(6, 1), ItemSpacing=(8, 3))
LINK = _theme({palette.CLEAR: "Button", palette.SELECTED: "Text"}, FramePadding=(0, 1))
TALL_LINK = _theme({palette.CLEAR: "Button", palette.SELECTED: "Text"}, FramePadding=(3, 4))
RUNNING_TEXT = _theme({}, FramePadding=(0, 1), ItemSpacing=(0, 0))
STATUS = _theme({palette.RAISED: "WindowBg"}, WindowPadding=(8, 3), FramePadding=(0, 1), WindowRounding=(3,))
SNUG = _theme({}, FramePadding=(5, 4))
NARROW = _theme({}, FramePadding=(3, 4))
DENSE = _theme({}, FramePadding=(6, 3), ItemSpacing=(8, 4))
TIGHT = _theme({}, FramePadding=(4, 1), CellPadding=(4, 1))
UNPADDED = _theme({}, FramePadding=(0, 0))
LISTED = _theme({}, FramePadding=(0, 0), CellPadding=(4, 4), ItemSpacing=(8, 8))
SOURCE_PADDING = 4
SOURCE = _theme({palette.CANVAS: "ChildBg"}, FramePadding=(SOURCE_PADDING, 0))
CLEAR_FIELD = _theme(
    {
        palette.CLEAR: "Text FrameBg FrameBgHovered FrameBgActive",
        palette.TEXT: "InputTextCursor",
        (*palette.SELECTED, 70): "TextSelectedBg",
    }
)
FLUSH = _theme({palette.CANVAS: "WindowBg"}, WindowPadding=(0, 0))
PADDED = _theme({}, WindowPadding=_STYLES["WindowPadding"])  # for a list that opens from a flush window
CARD = _theme({palette.PANEL: "ChildBg", palette.RAISED: "Border"}, WindowPadding=(12, 10))
FLOATING = _theme({palette.SELECTED_FILL: "TitleBg TitleBgActive", palette.SELECTED: "Border"}, WindowBorderSize=(1,))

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
    for tag, (colours, styles) in _THEMES.items():
        _install(tag, colours, styles)
    dpg.bind_theme("theme")


def _install(tag: str, colours: dict[Colour, str], styles: dict[str, tuple[float, ...]]) -> None:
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
