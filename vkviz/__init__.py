"""A debugger for Vulkan compute graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vkviz.debug.session import Session
    from vkviz.formats.loading import load
    from vkviz_runtime.errors import InputError, NodeError, SetupError, VkvizError
    from vkviz_runtime.graph import Graph

__all__ = ["Graph", "InputError", "NodeError", "Session", "SetupError", "VkvizError", "load"]

_HOMES = {"Graph": "vkviz_runtime.graph", "Session": "vkviz.debug.session", "load": "vkviz.formats.loading"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `vkviz --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'vkviz' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "vkviz_runtime.errors")), name)
