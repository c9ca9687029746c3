"""A whole graph as an SVG or a PNG file."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from vkviz.drawing import palette
from vkviz.drawing.marks import DASH, KEY_HEIGHT, SPACE, dashes, doubts_in, key_width, paint_key
from vkviz.drawing.painting import Look, paint
from vkviz.drawing.palette import Colour
from vkviz.drawing.scene import Point, Scene
from vkviz.formats.saving import replacing
from vkviz_runtime.errors import InputError

PICTURE_SUFFIXES = (".svg", ".png")

_EM = 0.859  # of a line's height
_PNG_ZOOM = 2.0
_MOST_PIXELS = 60e6
_LONGEST_SIDE = 32000  # what image viewers open
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def save_picture(path: Path, scene: Scene, look: Look) -> None:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"cannot write {path}: a picture's name ends in {' or '.join(PICTURE_SUFFIXES)}")
    size, is_svg = scene.high - scene.low, path.suffix.lower() == ".svg"
    zoom = 1.0 if is_svg else min(_PNG_ZOOM, (_MOST_PIXELS / size.prod()) ** 0.5, _LONGEST_SIDE / size.max())
    doubts = doubts_in(scene, look.outline)
    above = KEY_HEIGHT if doubts else 0
    width, height = np.ceil(np.maximum(size * zoom + (0, above), (key_width(doubts) + above, 0))).astype(int).tolist()
    surface = _Svg(width, height) if is_svg else _Png(width, height)
    surface.box((0, 0), (width, height), palette.CANVAS)
    paint(scene, surface, look, zoom, (0, above) - scene.low * zoom, np.stack([scene.low, scene.high]))
    paint_key(surface, (above / 2, above / 2 + 4), doubts)
    with replacing(path) as draft:
        surface.save(draft)


def _css(colour: Colour) -> str:
    return "none" if colour == palette.CLEAR else "#{:02x}{:02x}{:02x}".format(*colour)


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


class _Svg:
    def __init__(self, width: int, height: int) -> None:
        self._root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
        self._root.attrib |= {"width": str(width), "height": str(height), "font-family": "DejaVu Sans Mono, monospace"}

    def _add(self, tag: str, **attributes: float | str) -> ElementTree.Element:
        spelled = {
            key.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for key, value in attributes.items()
        }
        return ElementTree.SubElement(self._root, tag, spelled)

    def box(self, low: Point, high: Point, fill: Colour, outline: Colour = palette.CLEAR, rounding: float = 0) -> None:
        width, height = high[0] - low[0], high[1] - low[1]
        self._add(
            "rect", x=low[0], y=low[1], width=width, height=height, rx=rounding, fill=_css(fill), stroke=_css(outline)
        )

    def line(self, points: Sequence[Point], colour: Colour, thickness: float = 1) -> None:
        self._add("polyline", points=_points(points), fill="none", stroke=_css(colour), stroke_width=thickness)

    def dashed_line(self, points: Sequence[Point], colour: Colour, thickness: float = 1) -> None:
        self.line(points, colour, thickness)
        self._root[-1].set("stroke-dasharray", f"{DASH} {SPACE}")

    def triangle(self, a: Point, b: Point, c: Point, colour: Colour) -> None:
        self._add("polygon", points=_points([a, b, c]), fill=_css(colour))

    def text(self, at: Point, text: str, colour: Colour, size: float = 14, align: float = 0, room: float = 1e9) -> None:
        text = _NOT_IN_XML.sub("\ufffd", text)
        shown = palette.shortened(text, room / palette.text_width("x", size))
        anchor = ("start", "middle", "end")[round(2 * align)]
        element = self._add(
            "text", x=at[0], y=at[1] + 0.3 * size, font_size=size * _EM, text_anchor=anchor, fill=_css(colour)
        )
        element.text = shown
        if shown != text:
            ElementTree.SubElement(element, "title").text = text

    def save(self, path: Path) -> None:
        ElementTree.ElementTree(self._root).write(path, encoding="utf-8", xml_declaration=True)


class _Png:
    def __init__(self, width: int, height: int) -> None:
        from PIL import Image, ImageDraw

        self._image = Image.new("RGB", (width, height))
        self._draw = ImageDraw.Draw(self._image)

    def box(self, low: Point, high: Point, fill: Colour, outline: Colour = palette.CLEAR, rounding: float = 0) -> None:
        inside, border = (None if each == palette.CLEAR else each for each in (fill, outline))
        self._draw.rounded_rectangle((low, high), rounding, inside, border)

    def line(self, points: Sequence[Point], colour: Colour, thickness: float = 1) -> None:
        self._draw.line(points, colour, max(round(thickness), 2), "curve")

    def dashed_line(self, points: Sequence[Point], colour: Colour, thickness: float = 1) -> None:
        for dash in dashes(points, self._image.size):
            self.line(dash, colour, thickness)

    def triangle(self, a: Point, b: Point, c: Point, colour: Colour) -> None:
        self._draw.polygon([a, b, c], colour)

    def text(self, at: Point, text: str, colour: Colour, size: float = 14, align: float = 0, room: float = 1e9) -> None:
        shown = palette.shortened(" ".join(text.splitlines()), room / palette.text_width("x", size))
        self._draw.text(at, shown, colour, _font(size), "lmr"[round(2 * align)] + "m")

    def save(self, path: Path) -> None:
        self._image.save(path, "PNG")


@cache
def _font(size: float) -> Any:
    from PIL import ImageFont

    return ImageFont.truetype(palette.MONO_FONT, size * _EM)
