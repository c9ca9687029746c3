"""What the screen is like, and whether there is one: without, the toolkit would abort."""

import ctypes
import os
import re
import sys
from typing import NamedTuple

from vkviz_runtime.errors import SetupError

_USUAL_DPI = 96
_WITHOUT_DISPLAY = "`vkviz run`, `dump` and `plan` need none, and `xvfb-run vkviz FILE --screenshot out.png` makes one"


class Screen(NamedTuple):
    size: tuple[int, int]
    scale: float = 1  # of the desktop's text


def find_screen() -> Screen:
    """Raises SetupError if there is no display."""
    if sys.platform != "linux":
        return Screen((1920, 1080))
    try:
        x11 = ctypes.CDLL("libX11.so.6")
        ctypes.CDLL("libGL.so.1")
    except OSError as error:
        raise SetupError(
            "the app needs X11 and OpenGL; on Debian or Ubuntu, run: sudo apt-get install libgl1"
        ) from error
    x11.XOpenDisplay.restype = ctypes.c_void_p
    display = ctypes.c_void_p(x11.XOpenDisplay(None))
    if not display:
        name = os.environ.get("DISPLAY")
        cause = f"the display {name} does not answer" if name else "DISPLAY is not set"
        raise SetupError(f"the app needs a display, and {cause}. {_WITHOUT_DISPLAY}")
    screen = x11.XDefaultScreen(display)
    size = x11.XDisplayWidth(display, screen), x11.XDisplayHeight(display, screen)
    x11.XGetDefault.restype = ctypes.c_char_p
    dpi = re.match(rb"\d+", x11.XGetDefault(display, b"Xft", b"dpi") or b"")
    x11.XCloseDisplay(display)
    return Screen(size, int(dpi[0]) / _USUAL_DPI if dpi else 1)
