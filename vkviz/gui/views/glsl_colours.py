"""GLSL text split into layers, one for each colour, that lie exactly over each other in a monospaced font."""

import re

from vkviz.drawing import palette
from vkviz.drawing.palette import Colour

_KEYWORDS = """if else for while do switch case default break continue return struct const in out inout uniform buffer
    shared layout readonly writeonly restrict coherent volatile precise precision highp mediump lowp true false"""
_TYPES = r"void|bool|u?int|float|double|(?:u?int|float)\d+_t|(?:[biud]|[iuf]\d+)?(?:vec\d|mat\d(?:x\d)?)"
_KINDS: dict[str, tuple[str, Colour]] = {
    "comment": (r"//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)", palette.FAINT),
    "directive": (r"(?<![#\w])#[ \t]*\w+|\"[^\"\n]*\"", palette.CATEGORIES[7]),
    "keyword": (rf"\b(?:{'|'.join(_KEYWORDS.split())})\b", palette.CONSUMER),
    "type": (rf"\b(?:{_TYPES}|[iu]?(?:sampler|image)[123]D\w*)\b", palette.SELECTED),
    "built_in": (r"\bgl_\w+", palette.CLEAN),
    "number": (r"(?<![\w.])(?:0[xX][\da-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[a-zA-Z]*", palette.CATEGORIES[1]),
    "plain": (r"\w+|\s+|.", palette.TEXT),
}
COLOURS = {kind: colour for kind, (_, colour) in _KINDS.items()}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, (pattern, _) in _KINDS.items()))
_INK = re.compile(r"[^\t\n\r]")


def layers(text: str) -> dict[str, str]:
    """Each has its own tokens, and blanks for the others."""
    tokens = [(each.lastgroup, each[0], _INK.sub(" ", each[0])) for each in _TOKEN.finditer(text)]
    return {kind: "".join(word if own == kind else blank for own, word, blank in tokens) for kind in _KINDS}
