"""Edits. Each takes a Graph and returns a new one that shares its weights, so undo is a list of Graphs.

An edit may leave the graph invalid, and inference then says where. What could not be saved is refused: a cycle, a name
that is taken, and an unknown operator, attribute or value.
"""

from vkviz.formats.editing.clipboard import Clipping, copy_nodes, paste
from vkviz.formats.editing.nodes import add_node, connect, disconnect, remove, rename, set_attributes, set_shaders
from vkviz.formats.editing.overrides import with_overrides
from vkviz.formats.editing.tidying import EMPTY, fresh_name, without_leftovers
from vkviz.formats.editing.values import mark_output, set_constant, set_dim, set_format, set_input, unmark_output

__all__ = [
    "EMPTY",
    "Clipping",
    "add_node",
    "connect",
    "copy_nodes",
    "disconnect",
    "fresh_name",
    "mark_output",
    "paste",
    "remove",
    "rename",
    "set_attributes",
    "set_constant",
    "set_dim",
    "set_format",
    "set_input",
    "set_shaders",
    "unmark_output",
    "with_overrides",
    "without_leftovers",
]
