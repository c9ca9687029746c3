"""Where a view sits. Any view can show in several panels at once."""

from dataclasses import dataclass


@dataclass
class Seat:
    window: str
    prefix: str = ""  # which keeps its widgets' tags apart from those of the view's other copies
    shows_controls: bool = True

    def tag(self, name: str) -> str:
        return self.prefix + name
