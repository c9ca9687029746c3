"""A debugger for Vulkan compute graphs."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vkviz.debug.scripting import Session
    from vkviz.formats.building import GraphBuilder as Graph
    from vkviz.formats.graph_json import save_graph
    from vkviz.formats.loading import load_file as load
    from vkviz.gui.showing import show
    from vkviz.recording.program import record
    from vkviz_runtime.errors import InputError, LimitError, NodeError, SetupError, VkvizError

__all__ = [
    "Graph",
    "InputError",
    "LimitError",
    "NodeError",
    "Session",
    "SetupError",
    "VkvizError",
    "load",
    "record",
    "save_graph",
    "show",
]

_HOMES = {
    "Graph": "vkviz.formats.building:GraphBuilder",
    "Session": "vkviz.debug.scripting:Session",
    "load": "vkviz.formats.loading:load_file",
    "record": "vkviz.recording.program:record",
    "save_graph": "vkviz.formats.graph_json:save_graph",
    "show": "vkviz.gui.showing:show",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `vkviz --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'vkviz' has no attribute {name!r}")
    return resolve_name(_HOMES.get(name, f"vkviz_runtime.errors:{name}"))
