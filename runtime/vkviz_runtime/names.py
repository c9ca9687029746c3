"""Names for what vkviz adds to a model. They never equal one of the model's own, whatever that is."""

from functools import lru_cache


class Derived(str):
    """It reads as `source#label`, but only for people: it equals nothing but a Derived of the same parts."""

    __slots__ = ("label", "source")
    source: str  # the value or node that it serves, if any
    label: str

    def __new__(cls, source: str, label: str) -> "Derived":
        return _derived(source, label)

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return Derived, (self.source, self.label)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derived) and self.label == other.label and self.source == other.source

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


@lru_cache(maxsize=2**16)  # each plan asks for the same ones, and a lookup of the same object skips `__eq__`
def _derived(source: str, label: str) -> Derived:
    name = str.__new__(Derived, f"{source}#{label}")
    name.source, name.label = source, label
    return name


def source_of(name: str) -> str:
    """The model's own name behind any."""
    return source_of(name.source) if isinstance(name, Derived) else name
