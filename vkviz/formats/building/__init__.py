"""Graphs written in Python. `vkviz.Graph` is the GraphBuilder."""

from vkviz.formats.building.builder import GraphBuilder
from vkviz.formats.building.value import Value

__all__ = ["GraphBuilder", "Value"]
