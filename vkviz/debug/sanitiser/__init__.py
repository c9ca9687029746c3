"""Find what a shader leaves to chance, by interpreting it: races, missed barriers, and values that nobody has set."""

from vkviz.debug.sanitiser.sanitising import BY_DEFAULT, Sanitising, sanitise

__all__ = ["BY_DEFAULT", "Sanitising", "sanitise"]
