"""Step through one work group line by line, forwards and back, in a recording of it on the interpreter."""

from vkviz.debug.debugger.cursor import ShaderDebugger
from vkviz.debug.debugger.opening import debug_dispatch, debug_element, debug_finding

__all__ = ["ShaderDebugger", "debug_dispatch", "debug_element", "debug_finding"]
