"""Which elements made one element, and where its error began. Both are measured on the operator's reference."""

import math
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vkviz import wording
from vkviz.debug.agreement import default_tolerance
from vkviz.debug.compare.baselines import Baseline, LiveBaseline
from vkviz.debug.influence import Probe, gap, influential, most_to_blame
from vkviz.debug.inputs import checked_index
from vkviz.debug.magnitudes import typical_size
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.debug.values import operands_of, rounding_of
from vkviz_runtime.errors import InputError, RejectedError
from vkviz_runtime.graph import Node
from vkviz_runtime.ops.operator import evaluate, listed
from vkviz_runtime.tensor import Array

ElementIndex = tuple[int, ...]


class Source(NamedTuple):
    """The elements of one operand on which an element depends."""

    tensor: str
    indices: Array  # [count, rank]
    is_sampled: bool  # a long run was taken whole, as every sample of it mattered

    def __str__(self) -> str:
        if not len(self.indices):
            return f"{self.tensor}: no change that was tried alters it"
        positions = [np.unique(column).tolist() for column in self.indices.T]
        spans = ", ".join(str(each[0]) if len(each) == 1 else f"{each[0]}:{each[-1] + 1}" for each in positions)
        is_whole = math.prod(each[-1] + 1 - each[0] for each in positions) == len(self.indices)
        count = wording.counted(len(self.indices), "element") + (", by samples" if self.is_sampled else "")
        return f"{self.tensor}[{spans}]: {count}" if is_whole else f"{self.tensor}: {count} within [{spans}]"


class Link(NamedTuple):
    """An element on the way back."""

    tensor: str
    element: ElementIndex
    value: float
    expected: float

    def __str__(self) -> str:
        value, expected = wording.number(self.value, 7), wording.number(self.expected, 7)
        return f"{self.tensor}{list(self.element)} = {value}, expected {expected}"


class Walk(NamedTuple):
    links: list[Link]  # from the element that was asked about
    conclusion: str


def sources(session: Session, name: str, index: Sequence[int], progress: Progress | None = None) -> list[Source]:
    """For each operand of the node that wrote this element: the elements whose change would change it."""
    name = session.model.value_name(name)
    element = checked_index(name, index, session.tensor(name).shape)
    node, inference = _maker(session, name), session.plan.inference
    if not inference.operators[node.name].reads_data:
        return []
    operands = operands_of(inference, node, session.tensor)
    probe = _probe(session, node, name, element, progress or Progress())
    jumps = rounding_of(inference, node).jumps
    try:
        found = [
            Source(operand, *influential(probe, operands, number, jumps=jumps))
            for number, operand in enumerate(node.inputs)
            if operand is not None
        ]
    except RejectedError as error:
        raise error.at(node.name, node.op) from error
    return _joined(found)


def walk_back(
    session: Session, name: str, index: Sequence[int], other: Baseline, progress: Progress | None = None
) -> Walk:
    """From an element that differs from the other Run's, each time to the operand's element that is most to blame."""
    name = session.model.value_name(name)
    element = checked_index(name, index, session.tensor(name).shape)
    if name not in session.plan.inference.specs:
        _maker(session, name)
    with closing(LiveBaseline()) as reference:
        walker = _Walker(session, [other, reference], progress or Progress())
        links = [walker.link(name, element)]
        if not gap(links[0].value, links[0].expected):
            return Walk(links, f"This element is the same in {other.title}, so there is no error to follow.")
        try:
            while earlier := walker.earlier(links[-1]):
                links.append(earlier)
        except (InputError, RejectedError) as reason:
            return Walk(links, f"The walk stops at {links[-1].tensor}, and the error may be older: {reason}")
        return Walk(links, walker.conclusion(links[-1]))


class _Walker:
    def __init__(self, session: Session, others: Sequence[Baseline], progress: Progress) -> None:
        """A tensor is held to the first of `others` that has it."""
        self._session, self._others, self._progress = session, others, progress
        self._own, self._expected = lru_cache(8)(session.tensor), lru_cache(8)(self._counterpart)

    def link(self, name: str, element: ElementIndex) -> Link:
        return Link(name, element, self._own(name)[element].item(), self._expected(name)[element].item())

    def earlier(self, link: Link) -> Link | None:
        """None if the node adds more to the error than it inherits."""
        inference, node = self._session.plan.inference, self._session.graph.producers.get(link.tensor)
        if not node or not inference.operators[node.name].reads_data:
            return None
        probe = _probe(self._session, node, link.tensor, link.element, self._progress)
        ours, theirs = (operands_of(inference, node, values) for values in (self._own, self._expected))
        from_ours, from_theirs = probe(ours), probe(theirs)
        inherited = gap(from_ours, from_theirs)
        if not inherited or max(gap(link.value, from_ours), gap(link.expected, from_theirs)) > inherited:
            return None
        number, element = most_to_blame(probe, ours, theirs)
        return self.link(node.inputs[number] or "", element)

    def conclusion(self, link: Link) -> str:
        node, place = self._session.graph.producers.get(link.tensor), f"{link.tensor}{list(link.element)}"
        cause = f"{node.op} adds more to it than it inherits" if node else "no node computes that tensor"
        size = abs(link.expected) + typical_size(self._expected(link.tensor))
        is_small = gap(link.value, link.expected) < default_tolerance(self._session.plan) * size
        caveat = " It is small, and may be only rounding." if is_small else ""
        return f"The error begins at {place}: {cause}.{caveat}"

    def _counterpart(self, name: str) -> Array:
        held = (run.tensor(self._session, name) for run in self._others)
        array = next((each for each in held if each is not None), None)
        if array is None or array.shape != self._own(name).shape:
            raise InputError(f"{self._others[0].title} has no {name} of this shape")
        return array


def _maker(session: Session, name: str) -> Node:
    if name in session.graph.producers:
        return session.graph.producers[name]
    if name in session.plan.inference.specs:
        raise InputError(f"{name} is given to the model, so nothing in it made this element")
    raise InputError(f"{name} lies inside a node; ask about the node's result")


def _probe(session: Session, node: Node, name: str, element: ElementIndex, progress: Progress) -> Probe:
    inference = session.plan.inference
    operator, specs = inference.operators[node.name], listed(inference.results[node.name])

    def probe(operands: Sequence[Array | None]) -> float:
        progress.reach(0)  # so that it can be cancelled
        result: float = evaluate(operator, list(operands), specs)[node.outputs.index(name)][element].item()
        return result

    return probe


def _joined(found: list[Source]) -> list[Source]:
    """A node may read one tensor twice."""
    joined: dict[str, Source] = {}
    for each in found:
        if earlier := joined.get(each.tensor):
            both = {*map(tuple, earlier.indices.tolist()), *map(tuple, each.indices.tolist())}
            indices = np.array(sorted(both), int).reshape(len(both), each.indices.shape[1])
            each = Source(each.tensor, indices, earlier.is_sampled or each.is_sampled)
        joined[each.tensor] = each
    return list(joined.values())
