"""The tensors of one run, as evidence: what they are, and how they were stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING

from vkviz_runtime.graph import Array, DType, Graph, Node
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.host import in_batches
from vkviz_runtime.kernel.tensor import as_stored
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner import DeviceRunner, RecordedRunner

if TYPE_CHECKING:
    from vkviz.debug.session import Session

_READ_AHEAD_BYTES = 16 * 2**20


@dataclass(frozen=True, eq=False)
class Witness:
    source: str  # a noun, such as "the device"
    graph: Graph
    plan: Plan
    tensors: Mapping[str, Array]  # any of the graph's values
    is_foreign: bool = True  # not made by vkviz's kernels just now

    @classmethod
    def of(cls, session: "Session", source: str = "the device") -> "Witness":
        is_foreign = not isinstance(session.runner, DeviceRunner)
        return cls(source, session.graph, session.plan, _written(session), is_foreign)

    def stored(self, name: str, array: Array) -> DType:
        """A runtime may hand out as float32 what it keeps as float16."""
        spec, place = self.plan.inference.specs[name], self.plan.places.get(name)
        if not spec.dtype.is_float:
            return spec.dtype
        return DType.FLOAT16 if DType.FLOAT16 in (array.dtype, place and place.tensor.stored) else DType.FLOAT32

    def as_uploaded(self, name: str, array: Array) -> Array:
        place = self.plan.places.get(name)
        return as_stored(array, place.tensor) if place and place.tensor.stored.is_float else array

    def runs_unknown_shader(self, node: Node) -> bool:
        return self.is_foreign or node.shader is not None

    @cached_property
    def has_half(self) -> bool:
        return any(place.tensor.stored is DType.FLOAT16 for place in self.plan.places.values())


def _written(session: "Session") -> Mapping[str, Array]:
    """What a session has written so far. Asking for one tensor reads its neighbours with it."""
    graph, runner, specs = session.graph, session.runner, session.plan.inference.specs
    used = dict.fromkeys(name for node in graph.nodes for name in (*node.reads, *node.outputs))
    is_evidence = runner.holds if isinstance(runner, RecordedRunner) else lambda name: name not in graph.constants
    names = [name for name in used if name in specs and session.is_written(name) and is_evidence(name)]
    batches = list(in_batches(names, lambda name: specs[name].nbytes, _READ_AHEAD_BYTES))
    read = lru_cache(maxsize=1)(lambda number: runner.read(batches[number]))

    def one_of(number: int, name: str) -> Array:
        return read(number)[name]

    return LazyArrays({name: partial(one_of, number, name) for number, batch in enumerate(batches) for name in batch})
