"""Find out whether a window can open, before the toolkit aborts over it."""

import ctypes
import os
import sys

from vkviz_runtime.errors import SetupError

_WITHOUT_DISPLAY = "`vkviz run`, `dump` and `plan` need none, and `xvfb-run vkviz FILE --screenshot out.png` makes one"


def screen_size() -> tuple[int, int] | None:
    """Raises SetupError if there is no display. None where the size is unknown."""
    if sys.platform != "linux":
        return None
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
    x11.XCloseDisplay(display)
    return size
