"""The rows of the tree of blocks, and of the dispatch list when it is grouped by them."""

from collections.abc import Collection, Container, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from vkviz.drawing.blocks import NodeBlock


class Heading(NamedTuple):
    block: NodeBlock
    depth: int
    is_open: bool
    members: Sequence[int] = ()  # the items below it, shown or not


class Item(NamedTuple):
    number: int
    depth: int = 0


def tree(block: NodeBlock, folded: Container[str], depth: int = 0) -> Iterator[Heading]:
    for each in block.blocks:
        yield Heading(each, depth, each.name not in folded)
        if each.name not in folded:
            yield from tree(each, folded, depth + 1)


def grouped(
    root: NodeBlock, items: Sequence[tuple[int, str]], opened: Collection[str], depth: int = 0
) -> Iterator[Heading | Item]:
    """`items` are numbers with their nodes. They keep their order, so a block whose nodes run apart comes twice."""
    for holders, run in groupby(items, lambda item: root.around(item[1])[depth : depth + 1]):
        members = list(run)
        if not holders:
            yield from (Item(number, depth) for number, _ in members)
            continue
        is_open = holders[0].name in opened
        yield Heading(holders[0], depth, is_open, [number for number, _ in members])
        if is_open:
            yield from grouped(root, members, opened, depth + 1)
