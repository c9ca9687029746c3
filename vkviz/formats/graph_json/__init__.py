"""Graphs as JSON that people can write. docs/graphs.md describes the format."""

from vkviz.formats.graph_json.files import save_graph
from vkviz.formats.graph_json.reading import read

__all__ = ["read", "save_graph"]
