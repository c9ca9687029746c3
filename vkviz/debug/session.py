"""The Session: one graph, its inputs, its plan, a cursor, and the device that runs it."""

import fnmatch
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from vkviz.debug.inputs import conformed, fitted, seeded
from vkviz.debug.problems import why_it_stops
from vkviz.debug.progress import Progress
from vkviz.debug.shapes import (
    ShapeRequest,
    check_shapes,
    choice,
    departures,
    dim_values,
    input_names,
    resized,
)
from vkviz.formats.loading import load
from vkviz.formats.tensor_files import read_tensors, write_tensors
from vkviz_runtime.errors import InputError, NodeError, unknown_name
from vkviz_runtime.gpu.interface import DeviceInfo
from vkviz_runtime.graph import Array, Dim, Graph, Layout, Packing, Shape, Storage
from vkviz_runtime.graph.packing import Extents
from vkviz_runtime.kernel.program import Dispatch, Phase
from vkviz_runtime.plan.dims import with_discovered_dims
from vkviz_runtime.plan.inference import shaping_inputs
from vkviz_runtime.plan.plan import Options, Plan, Precision
from vkviz_runtime.plan.plans import Plans
from vkviz_runtime.runner import DeviceRunner, ReferenceRunner, Runner

_READ_BATCH_BYTES = 32 * 2**20


class Session:
    """The cursor is an index into `plan.dispatches`: all before it have run, and it is the next."""

    def __init__(
        self,
        graph: Graph,
        *,
        inputs: Mapping[str, ArrayLike] | None = None,
        shape: ShapeRequest | None = None,
        method: str | None = None,
        device: str | int | None = None,
        precision: str | None = None,
        storage: str | None = None,
        packing: str | None = None,
        seed: int = 0,
        memory_budget: int | None = None,
        isolated: bool = False,
    ) -> None:
        """With `isolated`, Vulkan runs in a child process, and the session survives a crash of the driver."""
        if method not in (None, graph.method):
            if graph.path is None:
                raise unknown_name("method", str(method), graph.methods)
            graph = load(graph.path, method)
        self.graph = graph
        self.breakpoints: set[str] = set()
        self.calls_begun = 0  # it changes whenever the state may have
        options = _options(precision, storage, packing, memory_budget)
        self._seed = seed
        self._shaping = shaping_inputs(graph)
        self._given: dict[str, Array] | None = None  # the user's arrays, which a resize crops or repeats
        self._plan: Plan | None = None
        self._cursor = 0
        self.runner: Runner = (
            ReferenceRunner(graph) if device == "reference" else DeviceRunner(graph, device, isolated=isolated)
        )
        self._close = weakref.finalize(self, self.runner.close)
        self._plans = Plans(graph, options, self.device.limits)
        try:
            if inputs is not None:
                self.set_inputs(inputs)
            if shape:
                self.resize(shape)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    @property
    def device(self) -> DeviceInfo:
        return self.runner.device

    @property
    def options(self) -> Options:
        return self._plans.options

    @property
    def plan(self) -> Plan:
        """For the current inputs. It ends early if a node cannot be run."""
        self._check_open()
        return self._plan or self._adopt(self._made_up(self.shapes), strict=False)

    @property
    def cursor(self) -> int:
        return max(self._cursor, self.first_step)

    @property
    def first_step(self) -> int:
        """Uploads and work on constants come before it, and are never stepped through."""
        return self.plan.start_of(Phase.COMPUTE)

    @property
    def at_end(self) -> bool:
        return self.cursor >= self.plan.start_of(Phase.OUTPUT)

    # Inputs and shapes

    @property
    def shapes(self) -> dict[str, Shape]:
        if self._plan:
            return {name: array.shape for name, array in self.runner.inputs.items()}
        return {each.name: (each.example or each).spec.shape for each in self.graph.inputs}

    @property
    def dims(self) -> dict[Dim, int]:
        """The dims that can vary, and their current sizes."""
        values = dim_values(self._graph_with_dims, self.shapes)
        return {dim: values[dim.name] for dim in self._graph_with_dims.dims}

    def tied_to(self, dim: Dim) -> list[str]:
        """The `input.index` of each size that moves with a dim."""
        inputs = self._graph_with_dims.inputs
        return [f"{each.name}.{index}" for each in inputs for index, size in each.sizes.items() if size.dim == dim.name]

    def notes(self) -> list[str]:
        return departures(self.graph, self.shapes)

    @cached_property
    def _graph_with_dims(self) -> Graph:
        return with_discovered_dims(self.graph)

    def set_inputs(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Use these arrays, whatever their shapes, and go to the start. If they are refused, nothing changes."""
        arrays = conformed(self.graph, inputs)
        self._adopt(arrays)
        self._given = arrays

    def set_input_file(self, path: str | PathLike[str]) -> None:
        """`set_inputs` from a .npz, .npy or .safetensors file, or from a dump."""
        file = read_tensors(Path(path))
        wanted = {each.name for each in self.graph.inputs} if file.is_dump else file.arrays
        self.set_inputs({name: array for name, array in file.arrays.items() if name in wanted})

    def resize(self, shape: ShapeRequest) -> None:
        """Change dims or whole inputs, and run up to the same node again. If a node refuses, nothing changes."""
        shapes = resized(self._graph_with_dims, self.shapes, shape)
        check_shapes(self.graph, shapes)
        with self._keeping_place():
            self._adopt(self._made_up(shapes))

    def set_input(self, name: str, array: ArrayLike) -> None:
        """Replace one input, and run up to the same node again. Inputs that are tied to its shape follow it."""
        shapes = resized(self._graph_with_dims, self.shapes, {name: np.shape(array)})
        check_shapes(self.graph, shapes)
        arrays = conformed(self.graph, self._made_up(shapes) | {input_names(self.graph)[name].name: array})
        with self._keeping_place():
            self._adopt(arrays)
            self._given = arrays

    # Overrides. Each keeps the inputs, the state and the place.

    def configure(self, *, precision: str | None, storage: str | None, packing: str | None) -> None:
        """Override every tensor's precision, storage and packing. None is the file's choice."""
        self._replan(_options(precision, storage, packing, self.options.memory_budget))

    def set_layout(self, value: str, layout: Layout) -> None:
        """Store one tensor so."""
        self._replan(self.options._replace(layouts={**self.options.layouts, self._value_name(value): layout}))

    def set_local_size(self, dispatch: int, local_size: Extents | None) -> None:
        """Run one dispatch with this work group, or with None as planned."""
        self._replan(self.with_local_size(dispatch, local_size))

    def with_local_size(self, dispatch: int, local_size: Extents | None) -> Options:
        node = self.plan.dispatches[dispatch].node
        key = node, dispatch - self.plan.spans[node].start
        others = {each: size for each, size in self.options.local_sizes.items() if each != key}
        return self.options._replace(local_sizes=others | ({key: local_size} if local_size else {}))

    def _replan(self, options: Options) -> None:
        previous = self._plans
        with self._keeping_place():
            self._plans = Plans(self.graph, options, self.device.limits)
            try:
                self._adopt(dict(self.runner.inputs) if self._plan else self._made_up(self.shapes))
            except InputError:
                self._plans = previous
                raise

    # Running

    def run(self, inputs: Mapping[str, ArrayLike] | None = None) -> dict[str, Array]:
        """One whole call, on these inputs or the current ones. It commits state, such as a KV cache."""
        self._check_open()
        if inputs is not None:
            self.set_inputs(inputs)
        self.next_call()
        return self.outputs(commit=True)

    def next_call(self) -> None:
        """Go to the start of a new call, with the state that the last whole one left."""
        self.runner.advance_state()
        self.calls_begun += 1
        self.reset()

    def outputs(self, *, commit: bool = False) -> dict[str, Array]:
        """Run the current call to its end. With `commit`, the next call starts from the state that this one leaves."""
        plan = self.plan
        if plan.problem:
            self.seek(len(plan.dispatches))
            raise self._stop_error()
        with self._stopping_at_faults():
            outputs = self.runner.finish(commit=commit)
        self._cursor = plan.start_of(Phase.OUTPUT)
        return outputs

    def reset_state(self) -> None:
        self.runner.reset_state()
        self.calls_begun += 1
        self.reset()

    def reset(self) -> None:
        self._cursor = 0

    def step(self) -> Dispatch | None:
        """Run one dispatch and return it, or None at the end."""
        if self.at_end:
            return None
        self.seek(self.cursor + 1)
        return self.plan.dispatches[self.cursor - 1]

    def step_back(self) -> Dispatch | None:
        """Undo one dispatch and return it, or None at the start."""
        if self.cursor <= self.first_step:
            return None
        self.seek(self.cursor - 1)
        return self.plan.dispatches[self.cursor]

    def run_to(self, node: str) -> None:
        """Move, forwards or back, to just after this node."""
        if node not in self.plan.spans:
            raise (
                self._stop_error() if node in self.graph.nodes_by_name else unknown_name("node", node, self.plan.spans)
            )
        self.seek(self.plan.spans[node].stop)

    def resume(self) -> None:
        """Run until just before the next node in `breakpoints`, or to the end."""
        self.seek(self.next_stop())

    def next_stop(self) -> int:
        spans = self.plan.spans
        stops = [spans[node].start for node in self.breakpoints if node in spans and spans[node].start > self.cursor]
        return min(stops, default=self.plan.start_of(Phase.OUTPUT))

    def seek(self, cursor: int) -> None:
        plan = self.plan
        cursor = min(max(cursor, self.first_step), plan.start_of(Phase.OUTPUT))
        with self._stopping_at_faults():
            self.runner.seek(cursor)
        self._cursor = cursor

    # Tensors

    def tensor(self, name: str) -> Array:
        """An input, a constant, a node's result or an output, as it was when written."""
        return self.tensors([name])[name]

    def tensors(self, names: Sequence[str]) -> dict[str, Array]:
        values = [self._value_name(name) for name in names]
        for name, value in zip(names, values, strict=True):
            if not self.is_written(value):
                raise InputError(f"{name} has not been computed yet; call run, step or run_to first")
        arrays = self.runner.read(list(dict.fromkeys(values)))
        return {name: arrays[value] for name, value in zip(names, values, strict=True)}

    def is_written(self, value: str) -> bool:
        return self.plan.is_written(value, self.cursor)

    def written_names(self, only: Sequence[str] = ()) -> list[str]:
        """Every tensor written so far, or those whose names match a pattern in `only`."""
        everything = (*self.plan.inference.specs, *(each.name for each in self.graph.outputs))
        names = [name for name in dict.fromkeys(everything) if self.is_written(self._value_name(name))]
        matches = {
            pattern: {*fnmatch.filter(names, pattern), self.graph.aliases.get(pattern, pattern)} for pattern in only
        }
        for pattern, matched in matches.items():
            if matched.isdisjoint(names):
                raise unknown_name("tensor", pattern, names)
        return [name for name in names if not only or any(name in matched for matched in matches.values())]

    def written(self, only: Sequence[str] = ()) -> Iterator[tuple[str, Array]]:
        """Those tensors, read a few at a time."""
        batch, size = [], 0
        for name in self.written_names(only):
            batch.append(name)
            size += self.plan.inference.specs[self._value_name(name)].nbytes
            if size > _READ_BATCH_BYTES:
                yield from self.tensors(batch).items()
                batch, size = [], 0
        yield from self.tensors(batch).items()

    def dump(self, path: str | PathLike[str], only: Sequence[str] = (), progress: Progress | None = None) -> list[str]:
        """Save them to a .npz, a .safetensors or a folder of .npy files. Returns their names."""
        names = self.written_names(only)
        write_tensors(Path(path), (progress or Progress()).through(self.written(only), len(names)), self.facts())
        return names

    def facts(self) -> dict[str, str | None]:
        """Where this session's tensors come from."""
        precision, storage, packing, *_ = self.options
        return {
            "model": self.graph.path.name if self.graph.path else None,
            "method": self.graph.method,
            "device": self.device.name,
            "precision": precision,
            "storage": storage,
            "packing": packing,
        }

    def _value_name(self, name: str) -> str:
        for output in self.graph.outputs:
            if output.name == name:
                return output.value
        if name in self.plan.inference.specs or name in self.plan.places or name in self.graph.producers:
            return name
        if name in self.graph.aliases:
            return self.graph.aliases[name]
        raise unknown_name("tensor", name, self.plan.inference.specs)

    def _check_open(self) -> None:
        if not self._close.alive:
            raise InputError("the session is closed")

    def _made_up(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        if self._given is not None:
            return {name: fitted(array, shapes[name]) for name, array in self._given.items()}
        return {each.name: seeded(self.graph, each, shapes[each.name], self._seed) for each in self.graph.inputs}

    def _adopt(self, arrays: dict[str, Array], strict: bool = True) -> Plan:
        """Plan for these inputs, running whatever a shape waits for. On failure, the last good state stays."""
        shapes = {name: array.shape for name, array in arrays.items()}
        check_shapes(self.graph, shapes)
        known = {name: arrays[name] for name in self._shaping}
        previous = self._plan and (self._plan, self.runner.inputs)
        try:
            plan = self._plans.get(shapes, known)
            while plan.waits_for:
                self.runner.use(plan, arrays)
                known |= self.runner.read([plan.waits_for])
                plan = self._plans.get(shapes, known)
            if strict and plan.problem and self.graph.nodes_by_name[plan.problem.node].kind:
                raise plan.problem.with_traceback(None)
            self.runner.use(plan, arrays)
        except InputError:
            if previous:
                self.runner.use(*previous)
            raise
        self._plan, self._cursor = plan, 0
        return plan

    @contextmanager
    def _keeping_place(self) -> Iterator[None]:
        started = self._plan is not None and self.cursor > self.first_step
        last_node = self.plan.dispatches[self.cursor - 1].node if started and not self.at_end else ""
        yield
        if started:
            spans = self.plan.spans
            self.seek(spans[last_node].stop if last_node in spans else len(self.plan.dispatches))

    @contextmanager
    def _stopping_at_faults(self) -> Iterator[None]:
        """Bad data leaves the cursor before the node that found it, so that its inputs can be read."""
        try:
            yield
        except NodeError as error:
            self._cursor = self.plan.spans[error.node].start
            raise

    def _stop_error(self) -> InputError:
        return why_it_stops(self.graph, self.plan)


def _options(precision: str | None, storage: str | None, packing: str | None, memory_budget: int | None) -> Options:
    return Options(choice(Precision, precision), choice(Storage, storage), choice(Packing, packing), memory_budget)
