"""Find nodes by name, module, operator or shape."""

import re

from vkviz import wording
from vkviz.drawing.outline import Outline

_BETWEEN_SIZES = re.compile(r"(?<=\d)\s*[x,]\s*(?=\d)")


def find_nodes(outline: Outline, query: str) -> list[str]:
    """Those that have every word, in running order. A shape may be typed as 1x8x32 or [1, 8, 32]."""
    words, specs = [word.strip("[]()") for word in _normal(query).split()], outline.specs
    found = []
    for node in outline.nodes.values() if words else ():
        shapes = (wording.sizes(specs[name].shape) for name in node.outputs if name in specs)
        text = _normal(" ".join([node.name, node.op, node.module, *shapes]))
        if all(word in text for word in words):
            found.append(node.name)
    return found


def _normal(text: str) -> str:
    return _BETWEEN_SIZES.sub("×", text.casefold())
