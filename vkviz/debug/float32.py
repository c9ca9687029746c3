"""Try the advice for float16: keep some nodes in float32, and find the fewest that are enough, by running."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from vkviz.debug.compare.precision import NOTICEABLE, leeway
from vkviz.debug.compare.witness import Witness
from vkviz.debug.magnitudes import percent
from vkviz.debug.outputs import outputs_match, reference_outputs, worst_error
from vkviz.debug.progress import Progress
from vkviz.debug.scaling import Scaling, try_scaling
from vkviz.debug.session import Session
from vkviz.executorch.advice import keeping_float32
from vkviz.wording import counted
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Node
from vkviz_runtime.plan.placement import data_readers
from vkviz_runtime.tensor import Array

_MOST_RUNS = 300
_MOSTLY_NEEDED = 100  # a set this small is as the findings gave it, and halving it would only double the runs
_TRIED_SINGLY = 4  # a part this small is not halved again

Nodes = frozenset[Node]


@dataclass(frozen=True)
class Float32Trial:
    """An error is the worst output's, against the reference: as root mean square or at its peak, whichever is more."""

    nodes: tuple[str, ...]  # in running order; none if there is nothing to gain
    before: float  # with no node kept
    after: float  # with these, or with all if even that is not enough
    is_enough: bool
    is_smallest: bool  # leaving out any one node was tried, and failed
    runs: int
    scaling: Scaling | None = None
    export_code: str = ""
    is_on_made_up_inputs: bool = False
    matched_before: bool = False  # with no node kept, although they were noticeably off

    @property
    def headline(self) -> str:
        if not self.is_enough:
            return "Float32 does not fix it, even for every node."
        if not self.nodes:
            return "No node needs float32: the outputs match as they are."
        how = " more closely" if self.matched_before else ""
        return f"With {counted(len(self.nodes), 'node')} in float32, the outputs match{how}."

    @property
    def sentences(self) -> list[str]:
        said = [f"Error against the reference: {percent(self.before)} before, {percent(self.after)} after."]
        if self.is_enough and not self.nodes:
            said = [f"They are within {percent(self.before)} of the reference's."]
        if self.is_enough and self.is_on_made_up_inputs:
            said[0] += " The inputs were made up, and real ones may need more nodes."
        if self.is_smallest:
            said.append(
                f"None can be left out, as {counted(self.runs, 'run')} of vkviz's kernels on these inputs showed."
            )
        elif self.nodes:
            said.append("Fewer may be enough.")
        return [*said, *self.scaling.sentences] if self.scaling else said

    def as_json(self) -> dict[str, Any]:
        """With null for what is infinite."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


def try_float32(
    session: Session, suspects: Sequence[str] = (), progress: Progress | None = None, *, smallest: bool = True
) -> Float32Trial:
    """Starts from the suspects and their readers, and takes in neighbours as needed. The session is left as it was."""
    if session.runner.replay is None:
        raise InputError(f"trying float32 takes runs on a Vulkan device, and this is {session.device.name}")
    kept, cursor = session.options.float32_nodes, session.cursor
    try:
        session.reset()
        trial = _Search(session, progress or Progress()).trial(suspects, smallest)
        return replace(trial, is_on_made_up_inputs=bool(session.made_up_inputs))
    finally:
        session.reset()
        session.keep_in_float32(kept)
        session.seek(cursor)


class _Search:
    def __init__(self, session: Session, progress: Progress) -> None:
        self._session, self._graph, self._progress = session, session.graph, progress
        self._expected = reference_outputs(session)
        self._errors: dict[Nodes, float] = {}
        fixed = self._graph.fixed_values
        self._all = frozenset(node for node in self._graph.nodes if node.outputs and not fixed.issuperset(node.reads))

    def trial(self, suspects: Sequence[str], smallest: bool) -> Float32Trial:
        """The outputs must match. Where float32 can do it, they must also come so near that F8 sees no loss."""
        nothing = Nodes()
        before, matched = self._error(nothing), self._matches(nothing)
        limit = NOTICEABLE * leeway(Witness.of(self._session).coarsest_type)
        candidates = () if matched and before <= limit else self._widening(suspects)
        enough = next((each for each in candidates if self._will_do(each, limit)), None)
        if enough is None and matched:
            return Float32Trial((), before, before, True, False, len(self._errors))
        if enough is None and self._matches(self._all):
            enough, limit = self._all, self._error(self._all)
        if enough is None:
            return Float32Trial((), before, self._error(self._all), False, False, len(self._errors))
        kept, is_smallest = self._fewest(enough, limit) if smallest else (enough, False)
        nodes = [node for node in self._graph.nodes if node in kept]
        names, code = tuple(node.name for node in nodes), keeping_float32(self._session.model.source, nodes)
        after, runs = self._error(kept), len(self._errors)
        self._run(kept)
        scaling = try_scaling(self._session, self._expected)
        return Float32Trial(names, before, after, True, is_smallest, runs, scaling, code, matched_before=matched)

    def _widening(self, suspects: Sequence[str]) -> Iterator[Nodes]:
        named = {self._graph.nodes_by_name.get(name) for name in suspects}
        values = [*suspects, *(name for node in named if node for name in node.outputs)]
        nodes, reach = self._all & {*named, *self._readers(values)}, 1
        while nodes and nodes != self._all:
            yield nodes
            wider = nodes
            for _ in range(reach):
                values = [name for node in wider for name in (*node.reads, *node.outputs)]
                wider = self._all & {*map(self._graph.producers.get, values), *self._readers(values), *wider}
            nodes, reach = self._all if wider == nodes else wider, 2 * reach
        yield self._all

    def _readers(self, values: Iterable[str]) -> Iterator[Node]:
        return (node for value in values for node in data_readers(self._graph, value))

    def _fewest(self, enough: Nodes, limit: float) -> tuple[Nodes, bool]:
        """The whole judgement is too slow for each run. So the search goes by a limit, tightened until both agree."""
        while True:
            kept, earlier = enough, None
            while kept != earlier:
                kept, earlier = self._without_spare(kept, limit), kept
            if kept == enough or self._will_do(kept, limit):
                return kept, len(self._errors) < _MOST_RUNS
            limit = math.nextafter(self._error(kept), -math.inf)

    def _without_spare(self, kept: Nodes, limit: float) -> Nodes:
        """Leaves out as large a part as it can at a time."""
        nodes = [node for node in self._graph.nodes if node in kept]
        parts = [nodes] if len(nodes) > _MOSTLY_NEEDED else [[node] for node in nodes]
        while kept and parts and len(self._errors) < _MOST_RUNS:
            self._progress.reach(1 - sum(map(len, parts)) / len(nodes))
            part = parts.pop()
            if self._error(kept.difference(part)) <= limit:
                kept = kept.difference(part)
            elif len(part) > _TRIED_SINGLY:
                parts += [part[: len(part) // 2], part[len(part) // 2 :]]
            elif len(part) > 1:
                parts += [[node] for node in part]
        return kept

    def _will_do(self, kept: Nodes, limit: float) -> bool:
        return self._error(kept) <= limit and self._matches(kept)

    def _matches(self, kept: Nodes) -> bool:
        return outputs_match(self._session, self._run(kept), self._expected)

    def _error(self, kept: Nodes) -> float:
        if kept not in self._errors:
            self._errors[kept] = worst_error(self._run(kept), self._expected)
        return self._errors[kept]

    def _run(self, kept: Nodes) -> dict[str, Array]:
        self._progress.reach(self._progress.share or 0)
        if {node.written_as or node.name for node in kept} != self._session.options.float32_nodes:
            self._session.reset()
            self._session.keep_in_float32(node.name for node in kept)
        return self._session.outputs()
