"""Lay a graph out, and paint it on a canvas, an SVG or a PNG."""
