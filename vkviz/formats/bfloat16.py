"""The runtime holds bfloat16 as float32. It rounds where a value enters that type or is cast out of it."""

from collections.abc import Callable

from vkviz.formats.draft import Call, Draft, call
from vkviz.formats.stored import FileType
from vkviz_runtime.graph import Format, Ref
from vkviz_runtime.tensor import DType


def rounding_casts(translation: Callable[[], Call]) -> Callable[[], Call]:
    """For a node with a bfloat16 operand or result."""

    def translate() -> Call:
        translated = translation()
        if translated.kind == "cast" or (translated.kind, translated.attributes.get("how")) == ("like", "assign"):
            return translated._replace(attributes=translated.attributes | {"through_bfloat16": True})
        return translated

    return translate


def implied_cast(draft: Draft, value: Ref, to: FileType) -> Ref:
    """A node for a cast that the file only implies."""

    def translation() -> Call:
        return call("cast", value, dtype=to.widened)

    name = draft.unique(f"{value.value}.{to}")
    translate = rounding_casts(translation) if to is DType.BFLOAT16 else translation
    return draft.node(name, "cast", translate, [value], [Format(to.widened)])[0]


def as_given(draft: Draft, port: Ref, stored: FileType) -> Ref:
    """An input. The caller has no bfloat16, and passes float32 in its place."""
    return implied_cast(draft, port, stored) if stored is DType.BFLOAT16 else port
