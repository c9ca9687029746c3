"""Graphs as JSON that people can write. docs/graphs.md describes the format."""

from vkviz.formats.graph_json.files import read, save_graph

__all__ = ["read", "save_graph"]
