"""The Session: a cursor through a run, and the Model that the run is of."""

from vkviz.debug.session.session import Session

__all__ = ["Session"]
