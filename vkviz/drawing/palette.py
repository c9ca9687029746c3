"""The colours and the monospaced font of every drawing, in the app and in files.

Colour is kept for meaning, in hues that colour-blind eyes can tell apart.
"""

from pathlib import Path

import numpy as np

Colour = tuple[int, int, int] | tuple[int, int, int, int]

CANVAS = (19, 21, 25)
PANEL = (26, 29, 34)
RAISED = (38, 42, 50)
HOVERED = (50, 56, 66)
LINE = (58, 64, 75)
EDGE = (98, 106, 120)
FAINT = (120, 128, 141)
DIM = (158, 166, 178)
TEXT = (222, 226, 232)
SELECTED = (86, 180, 233)
SELECTED_FILL = (34, 62, 84)
RUN = (168, 180, 200)  # never green: to have run is not to be right
CLEAN = (0, 190, 145)
NEXT = (240, 190, 60)
CAUTION = NEXT
FAULT = (255, 122, 89)
CONSUMER = (204, 121, 167)
CLEAR = (0, 0, 0, 0)

# Okabe and Ito's set, with a violet and a grey.
CATEGORIES = [
    (86, 180, 233),
    (230, 159, 0),
    (0, 158, 115),
    (204, 121, 167),
    (240, 228, 66),
    (0, 114, 178),
    (213, 94, 0),
    (150, 130, 220),
    (140, 146, 156),
]
DIVERGING = [(158, 208, 255), (52, 124, 200), (36, 40, 48), (196, 106, 32), (255, 208, 128)]
SEQUENTIAL = [(38, 38, 78), (50, 84, 138), (34, 144, 140), (108, 200, 98), (250, 232, 70)]

FONTS = Path(__file__).parent / "fonts"
MONO_FONT = FONTS / "DejaVuSansMono.ttf"
MONO_SIZE = 14  # a size is the height of a line
CHARACTER_WIDTH = 0.517  # as a share of the size


def along(stops: list[tuple[int, int, int]], share: float) -> tuple[int, int, int]:
    red, green, blue = (
        round(np.interp(share * (len(stops) - 1), range(len(stops)), each)) for each in zip(*stops, strict=True)
    )
    return red, green, blue


def mixed(base: Colour, tint: Colour, share: float) -> tuple[int, int, int]:
    red, green, blue = (round(a + (b - a) * share) for a, b in zip(base[:3], tint[:3], strict=True))
    return red, green, blue


def text_width(text: str, size: float = MONO_SIZE) -> float:
    return len(text) * size * CHARACTER_WIDTH


def shortened(text: str, length: float) -> str:
    """Long text loses a middle part, as names differ most at their ends."""
    if len(text) <= length:
        return text
    kept = max(int(length) - 1, 0)
    return text[: kept // 3] + "…" + text[len(text) - (kept - kept // 3) :]
