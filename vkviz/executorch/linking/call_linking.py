"""Link one call: first what the host gave it, then its shapes, and then, with their help, all else."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vkviz.executorch.export import Export
from vkviz.executorch.linking.alignment import Lattice, Move
from vkviz.executorch.linking.calls import Call, Staged, Stretch
from vkviz.executorch.linking.evidence import Evidence
from vkviz.executorch.linking.finding import Found
from vkviz.executorch.linking.host_memory import HostMemory
from vkviz.executorch.linking.shapes import inferred
from vkviz.executorch.linking.sizes import is_within, keeps_largest_shape, stated_shapes
from vkviz.executorch.linking.stages import Delegate, Stage, Task
from vkviz.executorch.linking.weights import WeightCheck
from vkviz.executorch.linking.work import NO_COMMAND, Held, Link, ReadRaw, Work, commands_of
from vkviz.formats.gfxr.capture import Capture, Span
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array, Shape, Tensor
from vkviz_runtime.tensor.types import convert


class _Settled(NamedTuple):
    """A stage, and all the ways that are left for it."""

    stage: Stage
    moves: list[Move]

    def held(self, name: str) -> Held | None:
        """Unless the ways disagree."""
        choices = {dict(move.results).get(name) for move in self.moves}
        return choices.pop() if len(choices) == 1 else None

    @property
    def work(self) -> range:
        """What it has in every way."""
        start, stop = max(each.work.start for each in self.moves), min(each.work.stop for each in self.moves)
        return range(start, max(start, stop))


class CallLinker:
    def __init__(
        self, capture: Capture, export: Export, work: Sequence[Work], delegates: Sequence[Delegate], read: ReadRaw
    ) -> None:
        self.memory = HostMemory(capture)
        self._export, self._graph = export, export.graph
        self._work, self._delegates, self._read = work, delegates, read
        self._weights = WeightCheck(work, self.memory, export.graph.constants, delegates[0].has_half)
        self._is_dynamic = any(port.bounded for port in export.graph.inputs)
        self._confirmations: dict[object, int] = {}

    def link(self, found: Found, given: Mapping[str, Array]) -> Call:
        parts = list(zip(self._delegates, found.lattices, strict=False))
        shapes, uploads = self._from_host(parts)
        known = self._inputs(given, uploads)
        inputs, inference = inferred(self._export, known, shapes)
        instance = self._work[found.work.start].writes[0].object
        lacking = [name for name in inputs if name not in known]
        call = Call(commands_of(self._work, found.work), instance, inference, inputs, lacking, uploads)
        for delegate, lattice in parts:
            evidence = Evidence(delegate.stages, inference, self._read, self._confirmations)
            stages = list(map(_Settled, delegate.stages, evidence.narrowed(lattice).moves))
            for each in stages:
                self._link_stage(call, delegate, each)
            reads = {
                each.stage.name: self._reads_from_before(call, each)
                for each in stages
                if each.stage.task is Task.COMPUTE
            }
            self._link_from_before(call, delegate, reads)
            self._check_weights(call, delegate, reads)
        if call.unlinked:  # other inputs may tell more
            self._confirmations.clear()
        return call

    # What must be known before any value can be computed

    def _from_host(self, parts: Sequence[tuple[Delegate, Lattice]]) -> tuple[dict[str, Shape], dict[str, Array]]:
        """The shapes that no rule gives, and the uploads."""
        shapes: dict[str, Shape] = {}
        uploads: dict[str, Array] = {}
        for delegate, lattice in parts:
            for settled in map(_Settled, delegate.stages, lattice.moves):
                stage = settled.stage
                if stage.task is Task.UPLOAD and settled.work:
                    shape, content = self._upload(delegate, stage.results[0], self._work[settled.work.start])
                    shapes.setdefault(stage.name, shape)
                    uploads |= {} if content is None or stage.name in uploads else {stage.name: content}
                elif stage.task is Task.COMPUTE and self._graph.nodes_by_name[stage.name].kind is None:
                    shapes.update(self._plain_shapes(settled))
        return shapes, uploads

    def _upload(self, delegate: Delegate, largest: Tensor, work: Work) -> tuple[Shape, Array | None]:
        if not (shapes := self._stated_shapes(work.command, largest)):
            raise InputError(f"the capture does not tell the shape of {largest.name}, which is dynamic")
        crossing, source = delegate.uploads[largest.name], work.reads[0]
        tensor = delegate.staging(crossing)._replace(shape=shapes[0])
        raw = self.memory.written(Span(source.resource, source.offset, tensor.nbytes), work.command)
        staged = Staged(Link(tensor, source), crossing.dim_order)
        return tensor.shape, None if raw is None else staged.on_host(raw)

    def _plain_shapes(self, settled: _Settled) -> Iterator[tuple[str, Shape]]:
        for largest in settled.stage.results:
            if (held := settled.held(largest.name)) and len(shapes := self._stated_shapes(held.writer, largest)) == 1:
                yield largest.name, shapes[0]

    def _stated_shapes(self, index: int, largest: Tensor, *, may_be_wrong: bool = False) -> list[Shape]:
        if not self._is_dynamic or largest.name in self._graph.static_values or largest.numel == 1:
            return [largest.shape]
        return stated_shapes(self.memory.metadata(index), largest, may_be_wrong=may_be_wrong)

    def _inputs(self, given: Mapping[str, Array], uploads: Mapping[str, Array]) -> dict[str, Array]:
        inputs = dict(given)
        for port in (each for each in self._graph.inputs if each.name in uploads):
            own = inputs[port.name] = convert(uploads[port.name], port.spec.dtype, port.name)
            if port.name in given and not np.array_equal(given[port.name], own, equal_nan=True):
                raise InputError(f"the capture was made with another {port.name} than the one that was given")
        return inputs

    # The stages

    def _link_stage(self, call: Call, delegate: Delegate, settled: _Settled) -> None:
        stage, specs = settled.stage, call.inference.specs
        call.stretches.append(Stretch(stage.task, stage.name, commands_of(self._work, settled.work)))
        if any(move.misfits for move in settled.moves):
            call.misfits.append(stage.name)
        for largest in stage.results:
            name, held = largest.name, settled.held(largest.name)
            if stage.task is Task.DOWNLOAD:
                if held and (staged := self._download(delegate, stage.name, held)):
                    call.downloads[stage.name] = staged
                else:
                    call.unlinked.append(name)
            elif held and name in specs and is_within(specs[name].shape, largest.shape):
                shape = specs[name].shape
                is_resized = shape != largest.shape and stage.task is Task.COMPUTE and settled.work
                is_stuck = is_resized and keeps_largest_shape(self.memory.metadata(held.writer), largest, shape)
                call.links.setdefault(name, Link.at(largest.shape if is_stuck else shape, largest, held))
            elif name not in stage.spare and name not in call.links:
                call.unlinked.append(name)

    def _download(self, delegate: Delegate, name: str, held: Held) -> Staged | None:
        """Its dispatch tells the shape that the program got, which need not be the right one."""
        crossing = delegate.downloads[name]
        staging = delegate.staging(crossing)
        source = staging._replace(name=name, layout=crossing.tensor.layout)
        shapes = self._stated_shapes(held.writer, source, may_be_wrong=True)
        return Staged(Link(staging._replace(shape=shapes[0]), held), crossing.dim_order) if shapes else None

    # What was on the device before the call: weights and state

    def _reads_from_before(self, call: Call, settled: _Settled) -> frozenset[Held]:
        reads = (held for position in settled.work for held in self._work[position].reads)
        return frozenset(each for each in reads if each.writer < call.commands.start)

    def _link_from_before(self, call: Call, delegate: Delegate, reads: Mapping[str, frozenset[Held]]) -> None:
        graph, start = self._graph, call.commands.start
        for state in graph.states:
            is_inside = all(node.place == delegate.place for node in graph.consumers.get(state.name, ()))
            if is_inside and state.name not in delegate.uploads and (update := call.links.get(state.update)):
                earlier = update.held._replace(writer=NO_COMMAND, value="", ready=start, lasts=start)
                call.links[state.name] = Link(update.tensor._replace(name=state.name), earlier)
        for name, tensor in delegate.prepacked.items():
            (source,) = graph.producers[name].reads
            readers = [reads[node.name] for node in graph.consumers.get(name, ()) if node.name in reads]
            if source not in graph.constants and source in call.links:
                call.links[name] = call.links[source]._replace(tensor=tensor)
            elif link := self._prepacked(tensor, source, readers):
                call.links[name] = link
            elif readers:
                call.unlinked.append(name)

    def _prepacked(self, tensor: Tensor, constant: str, readers: Sequence[frozenset[Held]]) -> Link | None:
        """The one object of its extents that all its readers read, or else the one with its values."""
        fitting = [{each for each in held if each.fits(tensor) and each.value} for held in readers]
        shared = set.intersection(*filter(None, fitting)) if any(fitting) else set()
        links = [Link(tensor, held) for held in shared]
        if len(links) > 1 and constant in self._graph.constants:
            content = np.asarray(self._graph.constants[constant].read()).astype(tensor.stored.numpy)
            links = [each for each in links if np.array_equal(each.unpacked(self._read(each.held)), content)]
        return links[0] if len(links) == 1 else None

    def _check_weights(self, call: Call, delegate: Delegate, reads: Mapping[str, frozenset[Held]]) -> None:
        graph = self._graph
        for node, held in reads.items():
            operands = graph.nodes_by_name[node].reads
            sources = (graph.producers[name].reads[0] if name in delegate.prepacked else name for name in operands)
            checks = {self._weights.is_given(name, held) for name in sources if name in graph.constants} - {None}
            if checks:
                call.has_weights[node] = all(checks)
