"""Follow writes through views, so that every value can still be written once.

Tensors that share storage form a tree under one base. A write to one of them is carried back to the base, and the
others are derived again, but only when something reads them: most in-place operators then cost no extra node.
"""

from dataclasses import dataclass, field

from vkviz.formats.draft import Call, Draft, call, refusing
from vkviz_runtime.graph import Format, Ref
from vkviz_runtime.ops.operator import declaration


@dataclass(eq=False)
class _Storage:
    version: int = 0
    unsettled: "Alias | None" = None  # the view that holds the newest write, until the base has it too
    writer: str = ""


@dataclass(eq=False)
class Alias:
    """One of the file's tensors."""

    ref: Ref
    storage: _Storage = field(default_factory=_Storage)
    version: int = 0
    parent: "Alias | None" = None
    view: Call | None = None  # how it is derived from the parent
    piece: int = 0
    pieces: int = 1


class Aliases:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    @staticmethod
    def view_of(parent: Alias, ref: Ref, view: Call, piece: int, pieces: int) -> Alias:
        return Alias(ref, parent.storage, parent.storage.version, parent, view, piece, pieces)

    def read(self, alias: Alias) -> Ref:
        storage = alias.storage
        if alias.version != storage.version:
            self._settle(storage)
        stale, each = [], alias
        while each.parent and each.version != storage.version:
            stale.append(each)
            each = each.parent
        for each in reversed(stale):
            each.ref, each.version = self._derive(each), storage.version
        return alias.ref

    def write(self, alias: Alias, ref: Ref, writer: str) -> None:
        # If it is up to date, it lies within the unsettled view, and both writes can reach the base together.
        self.read(alias)
        storage = alias.storage
        storage.version += 1
        alias.ref, alias.version = ref, storage.version
        storage.unsettled, storage.writer = alias if alias.parent else None, writer

    def _settle(self, storage: _Storage) -> None:
        alias, storage.unsettled = storage.unsettled, None
        while alias and alias.parent and alias.view:
            parent, view = alias.parent, alias.view
            # Each parent lacks only what was written within this view.
            written = call("write_view", parent.ref, alias.ref, view=view.kind, how=view.attributes, piece=alias.piece)
            is_possible = declaration(view.kind).is_view
            translation = (
                (lambda written=written: written) if is_possible else refusing(f"it writes through {view.kind}")
            )
            name = self._draft.unique(f"{storage.writer}.write_back")
            formats = [self._draft.formats.get(parent.ref.value, Format())]
            (parent.ref,) = self._draft.node(name, "write_back", translation, [parent.ref, alias.ref], formats)
            parent.version, alias = storage.version, parent

    def _derive(self, alias: Alias) -> Ref:
        assert alias.parent
        assert alias.view
        again = alias.view._replace(operands=(alias.parent.ref, *alias.view.operands[1:]))
        formats = [self._draft.formats.get(alias.ref.value, Format())] * alias.pieces
        name = self._draft.unique(f"{alias.ref.value.partition(':')[0]}.again")
        return self._draft.node(name, "view_again", lambda: again, [], formats)[alias.piece]
