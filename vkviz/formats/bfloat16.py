"""The runtime holds bfloat16 as float32. It rounds where a value enters that type or is cast out of it."""

from collections.abc import Callable

from vkviz.formats.draft import Call, Draft, call
from vkviz.formats.stored import BFLOAT16, StoredType
from vkviz_runtime.graph import Format, Ref


def rounding_casts(translation: Callable[[], Call]) -> Callable[[], Call]:
    """For a node with a bfloat16 operand or result."""

    def translate() -> Call:
        translated = translation()
        if translated.kind == "cast" or (translated.kind, translated.attributes.get("how")) == ("like", "assign"):
            return translated._replace(attributes=translated.attributes | {"through_bfloat16": True})
        return translated

    return translate


def implied_cast(draft: Draft, value: Ref, to: StoredType) -> Ref:
    """A node for a cast that the file only implies."""

    def translation() -> Call:
        return call("cast", value, dtype=to.dtype)

    name = draft.unique(f"{value.value}.{to.name}")
    translate = rounding_casts(translation) if to.name == BFLOAT16 else translation
    return draft.node(name, "cast", translate, [value], [Format(to.dtype)])[0]


def as_given(draft: Draft, port: Ref, stored: StoredType) -> Ref:
    """An input. The caller has no bfloat16, and passes float32 in its place."""
    return implied_cast(draft, port, stored) if stored.name == BFLOAT16 else port
