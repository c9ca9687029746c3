"""The Session: one graph, its inputs, its plan, a cursor, and the device that runs it."""

from vkviz.debug.session.session import Session

__all__ = ["Session"]
