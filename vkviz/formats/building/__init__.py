"""Graphs written in Python. `vkviz.Graph` is the GraphBuilder."""

from vkviz.formats.building.builder import GraphBuilder
from vkviz.formats.building.proxy import Proxy

__all__ = ["GraphBuilder", "Proxy"]
