"""Try the advice for float16: keep some nodes in float32, and find the fewest that are enough, by running."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from vkviz.debug.compare.precision import NOTICEABLE, leeway
from vkviz.debug.compare.rounding import FLOAT32
from vkviz.debug.compare.witness import Witness
from vkviz.debug.expecting import judge_outputs
from vkviz.debug.magnitudes import deviation, percent
from vkviz.debug.outputs import reference_outputs
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.executorch.advice import keeping_float32
from vkviz.wording import counted, number
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Node
from vkviz_runtime.plan.placement import data_readers
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import LARGEST_HALF

_MOST_RUNS = 300
_MOSTLY_NEEDED = 100  # a set this small is as the findings gave it, and halving it would only double the runs
_TRIED_SINGLY = 4  # a part this small is not halved again
_SURELY_A_MASK = 1e30

Nodes = frozenset[Node]


class Scaling(NamedTuple):
    tensor: str  # the largest among those that are kept
    peak: float
    divisor: int  # a power of two, which costs no digits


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

    @property
    def headline(self) -> str:
        if not self.is_enough:
            return "Float32 does not fix it, even for every node."
        if not self.nodes:
            return "No node needs float32: the outputs match as they are."
        return f"With {counted(len(self.nodes), 'node')} in float32, the outputs match."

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
        if scaling := self.scaling:
            peak = f"{scaling.tensor} reaches {number(scaling.peak)}"
            said.append(
                f"Or scale the model (not tried): {peak}, and fits float16 if divided by {_power(scaling.divisor)}."
            )
        return said

    def as_json(self) -> dict[str, Any]:
        errors = {name: None for name in ("before", "after") if not math.isfinite(getattr(self, name))}
        return asdict(self) | errors | {"scaling": self.scaling and self.scaling._asdict()}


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
        before = self._error(frozenset())
        limit = NOTICEABLE * leeway(Witness.of(self._session).coarsest_type)
        if self._matches(frozenset(), limit):
            return Float32Trial((), before, before, True, False, len(self._errors))
        enough = next((each for each in self._widening(suspects) if self._matches(each, limit)), None)
        if enough is None:
            return Float32Trial((), before, self._error(self._all), False, False, len(self._errors))
        kept, is_smallest = self._fewest(enough, limit) if smallest else (enough, False)
        nodes = [node for node in self._graph.nodes if node in kept]
        names, code = tuple(node.name for node in nodes), keeping_float32(self._session.model.source, nodes)
        after, runs = self._error(kept), len(self._errors)
        return Float32Trial(names, before, after, True, is_smallest, runs, self._scaling(kept), code)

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
            if kept == enough or self._matches(kept, limit):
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

    def _matches(self, kept: Nodes, limit: float) -> bool:
        if not self._error(kept) <= limit:
            return False
        outputs = self._run(kept)
        if kept and Witness.of(self._session).coarsest_type is FLOAT32:
            return True  # the whole judgement would now ask for float32's digits, which a float16 model never did
        verdicts = judge_outputs(self._session, outputs, self._expected)
        return all(each.ok for each in verdicts.values())

    def _error(self, kept: Nodes) -> float:
        if kept not in self._errors:
            outputs = self._run(kept)
            errors = (
                deviation(got, self._expected[name]).worst if got.shape == self._expected[name].shape else math.inf
                for name, got in outputs.items()
            )
            self._errors[kept] = max(errors, default=0)
        return self._errors[kept]

    def _run(self, kept: Nodes) -> dict[str, Array]:
        self._progress.reach(self._progress.share or 0)
        if {node.written_as or node.name for node in kept} != self._session.options.float32_nodes:
            self._session.reset()
            self._session.keep_in_float32(node.name for node in kept)
        return self._session.outputs()

    def _scaling(self, kept: Nodes) -> Scaling | None:
        self._run(kept)
        health = self._session.health()
        peaks = [(health[name].magnitude, name) for node in kept for name in node.outputs if name in health]
        if not (too_large := [(peak, name) for peak, name in peaks if LARGEST_HALF < peak < _SURELY_A_MASK]):
            return None
        peak, name = max(too_large)
        return Scaling(name, peak, 2 ** math.ceil(math.log2(peak / LARGEST_HALF)))


def _power(of_two: int) -> str:
    return str(of_two) if of_two <= 4096 else f"2^{of_two.bit_length() - 1}"
