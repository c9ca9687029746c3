"""The Session: one graph, its inputs, its plan, a cursor, and the device that runs it."""

import fnmatch
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from vkviz.debug.breakpoints import Condition, Stop, run_to_breakpoint
from vkviz.debug.dumping import dump_session, recorded_runner
from vkviz.debug.findings import Finding
from vkviz.debug.inputs import as_edit, conformed, fitted, seeded
from vkviz.debug.problems import refusal, why_it_stops
from vkviz.debug.progress import Progress
from vkviz.debug.session.carrying import carried_inputs, carried_options
from vkviz.debug.shaders.attaching import ShaderChoice, compiled_shaders, with_shaders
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
from vkviz.formats.tensor_files import read_tensors
from vkviz_runtime.errors import DispatchLostError, InputError, NodeError, unknown_name
from vkviz_runtime.gpu.interface import DeviceInfo
from vkviz_runtime.graph import Array, Dim, Graph, Layout, Packing, Shape, Storage
from vkviz_runtime.graph.health import Health
from vkviz_runtime.graph.packing import Extents
from vkviz_runtime.host import in_batches
from vkviz_runtime.kernel.program import Dispatch, Phase
from vkviz_runtime.plan.dims import with_discovered_dims
from vkviz_runtime.plan.inference import shaping_inputs
from vkviz_runtime.plan.plan import Options, Plan, Precision
from vkviz_runtime.plan.plans import Plans
from vkviz_runtime.runner import DeviceRunner, RecordedRunner, ReferenceRunner, Runner
from vkviz_runtime.runner.device import SHADER_TIMEOUT

if TYPE_CHECKING:
    from vkviz.debug.compare.runs import Run
    from vkviz.formats.building import GraphBuilder

_READ_BATCH_BYTES = 32 * 2**20


class Session:
    """The cursor is an index into `plan.dispatches`: all before it have run, and it is the next."""

    def __init__(
        self,
        graph: "Graph | GraphBuilder",
        *,
        inputs: Mapping[str, ArrayLike] | None = None,
        shape: ShapeRequest | None = None,
        method: str | None = None,
        device: str | int | Runner | None = None,
        precision: str | None = None,
        storage: str | None = None,
        packing: str | None = None,
        shader: Mapping[str, ShaderChoice] | None = None,
        seed: int = 0,
        memory_budget: int | None = None,
        isolated: bool = False,
        live: bool = False,
        timeout: float = SHADER_TIMEOUT,
    ) -> None:
        """With `isolated`, Vulkan runs in a child process, and the session survives a crash of the driver."""
        graph = graph if isinstance(graph, Graph) else graph.built()
        if method not in (None, graph.method):
            if graph.path is None:
                raise unknown_name("method", str(method), graph.methods)
            graph = load(graph.path, method)
        self.graph = graph = with_shaders(graph, shader) if shader else graph
        self.breakpoints: set[str | Condition] = set()  # a string is a node
        self.calls_begun = 0  # it changes whenever the state may have
        options = Options(*_choices(precision, storage, packing), memory_budget)
        self._seed = seed
        self._shaping = shaping_inputs(graph)
        self._given: dict[str, Array] | None = None  # the user's arrays, which a resize crops or repeats
        self._plan: Plan | None = None
        self._cursor = 0
        is_live = live or device is not None or any((inputs, shape, precision, storage, packing, seed))
        if not (recording := None if is_live else recorded_runner(graph)):
            options = options._replace(modules=compiled_shaders(graph, {}))
        if isinstance(device, Runner):
            self.runner = device
        elif device == "reference":
            self.runner = ReferenceRunner(graph)
        else:
            self.runner = recording or DeviceRunner(graph, device, isolated=isolated, timeout=timeout)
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
        """For the current inputs. It lacks the nodes that cannot be run, and all that depend on them."""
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
            return {each.name: self._plan.inference.specs[each.name].shape for each in self.graph.inputs}
        return {each.name: (each.example or each).spec.shape for each in self.graph.inputs}

    @property
    def dims(self) -> dict[Dim, int]:
        """The dims that can vary, and their current sizes."""
        values = dim_values(self._graph_with_dims, self.shapes)
        return {dim: values[dim.name] for dim in self._graph_with_dims.dims if dim.name in values}

    def tied_to(self, dim: Dim) -> list[str]:
        """The `input.index` of each size that moves with a dim."""
        inputs = self._graph_with_dims.inputs
        return [f"{each.name}.{index}" for each in inputs for index, size in each.sizes.items() if size.dim == dim.name]

    @property
    def inputs(self) -> Mapping[str, Array]:
        _ = self.plan  # made-up ones come with the first plan
        return self.runner.inputs

    @property
    def has_given_inputs(self) -> bool:
        """False while they are made up."""
        return self._given is not None

    def notes(self) -> list[str]:
        return departures(self.graph, self.shapes)

    @cached_property
    def _graph_with_dims(self) -> Graph:
        return with_discovered_dims(self.graph)

    def set_inputs(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Use these arrays, whatever their shapes, and go to the start. If they are refused, nothing changes."""
        arrays = conformed(self.graph, inputs)
        self._adopt_unedited(arrays)
        self._given = arrays

    def set_input_file(self, path: str | PathLike[str]) -> None:
        """`set_inputs` from a .npz, .npy or .safetensors file, or from a dump."""
        file = read_tensors(Path(path))
        wanted = {each.name for each in self.graph.inputs} if file.is_dump else file.arrays
        self.set_inputs({name: file.arrays[name] for name in file.arrays if name in wanted})

    def resize(self, shape: ShapeRequest) -> None:
        """Change dims or whole inputs, and run up to the same node again. If a node refuses, nothing changes."""
        shapes = resized(self._graph_with_dims, self.shapes, shape)
        check_shapes(self.graph, shapes)
        with self._keeping_place():
            self._adopt_unedited(self._made_up(shapes))

    def set_input(self, name: str, array: ArrayLike) -> None:
        """Replace one input, and run up to the same node again. Inputs that are tied to its shape follow it."""
        shapes = resized(self._graph_with_dims, self.shapes, {name: np.shape(array)})
        check_shapes(self.graph, shapes)
        arrays = conformed(self.graph, self._made_up(shapes) | {input_names(self.graph)[name].name: array})
        with self._keeping_place():
            self._adopt_unedited(arrays)
            self._given = arrays

    # Overrides. Each keeps the inputs, the state and the place.

    def configure(self, *, precision: str | None, storage: str | None, packing: str | None) -> None:
        """Override every tensor's precision, storage and packing. None is the file's choice."""
        budget, edits, modules = self.options.memory_budget, self.options.edits, self.options.modules
        self._replan(Options(*_choices(precision, storage, packing), budget, edits=edits, modules=modules))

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

    def set_shader(self, node: str, shader: ShaderChoice | None) -> None:
        """Run a GLSL or SPIR-V file in place of a node's kernels. If it is refused, nothing changes."""
        graph = with_shaders(self.graph, {node: shader})
        path = (chosen := graph.nodes_by_name[node].shader) and chosen.path
        others = {each: module for each, module in self.options.modules.items() if each != path}
        self._replan(self.options._replace(modules=compiled_shaders(graph, others)), graph)

    def set_graph(self, graph: Graph) -> None:
        """Go on with an edited graph, which may be invalid, from the first dispatch that differs.

        Inputs and sizes stay wherever they still fit.
        """
        if isinstance(self.runner, RecordedRunner):
            raise InputError(f"the tensors from {self.device.name} are recorded, so the graph cannot change")
        arrays = carried_inputs(self.graph, self.inputs, graph, self._seed, self.has_given_inputs)
        options = carried_options(self.graph, self.options, graph)
        self._adopt_under(Plans(graph, options, self.device.limits), arrays, strict=False)
        self._given = arrays if self.has_given_inputs else None
        self._cursor = min(self.runner.reached, self.plan.start_of(Phase.OUTPUT))

    def reload_shaders(self) -> None:
        """Compile every shader's file again. If one is refused, the last good ones stay."""
        self._replan(self.options._replace(modules=compiled_shaders(self.graph, {})))

    def edit(self, name: str, array: ArrayLike) -> None:
        """From now on a result or a constant holds this, until the inputs change or `undo_edits`."""
        value = self._value_name(name)
        edits = {**self.options.edits, value: as_edit(self.graph, self.plan, value, array)}
        self._replan(self.options._replace(edits=edits))

    def undo_edits(self) -> None:
        self._replan(self.options._replace(edits={}))

    def _replan(self, options: Options, graph: Graph | None = None) -> None:
        arrays = dict(self.runner.inputs) if self._plan else self._made_up(self.shapes)
        with self._keeping_place():
            self._adopt_under(Plans(graph or self.graph, options, self.device.limits), arrays)

    def _adopt_unedited(self, arrays: dict[str, Array]) -> None:
        """An edit belongs to the call in which it was made."""
        if self.options.edits:
            self._adopt_under(Plans(self.graph, self.options._replace(edits={}), self.device.limits), arrays)
        else:
            self._adopt(arrays)

    def _adopt_under(self, plans: Plans, arrays: dict[str, Array], strict: bool = True) -> None:
        previous = self._plans
        try:
            self._use_plans(plans)
            self._adopt(arrays, strict)
        except InputError:
            self._use_plans(previous)
            raise

    def _use_plans(self, plans: Plans) -> None:
        old, new = self._plans.options, plans.options
        if plans.graph is not self.graph or old.edits is not new.edits or old.modules is not new.modules:
            self.runner.adopt(plans.graph)
        if plans.graph is not self.graph:
            self._shaping = shaping_inputs(plans.graph)
            self.__dict__.pop("_graph_with_dims", None)
        self._plans, self.graph = plans, plans.graph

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
            raise why_it_stops(self.graph, plan)
        with self._stopping_at_faults():
            outputs = self.runner.finish(commit=commit)
        self._cursor = plan.start_of(Phase.OUTPUT)
        return outputs

    @contextmanager
    def calling_again(self) -> Iterator[Callable[[], dict[str, Array]]]:
        """Gives a function that makes the current call afresh, from arrays to outputs. The cursor comes back."""
        inputs, cursor = self.inputs, self.cursor

        def call() -> dict[str, Array]:
            self._adopt(conformed(self.graph, inputs))
            return self.outputs()

        try:
            yield call
        finally:
            self._adopt(inputs, strict=False)
            self.seek(cursor)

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
            if node not in self.graph.nodes_by_name:
                raise unknown_name("node", node, self.plan.spans)
            raise why_it_stops(self.graph, self.plan, node)
        self.seek(self.plan.spans[node].stop)

    def resume(self, progress: Progress | None = None) -> Stop | None:
        """Run to the next of `breakpoints`, which is returned, or to the end."""
        return run_to_breakpoint(self, progress)

    def seek(self, cursor: int, progress: Progress | None = None) -> None:
        """With `progress`, it goes in strides that are short enough to cancel between."""
        cursor = min(max(cursor, self.first_step), self.plan.start_of(Phase.OUTPUT))
        for stop in progress.strides(self.cursor, cursor) if progress else [cursor]:
            with self._stopping_at_faults():
                self.runner.seek(stop)
            self._cursor = stop

    def compare(self, against: "str | PathLike[str] | Run | None" = None) -> list[Finding]:
        """Run to the end, and judge each node. `against` is as for `vkviz compare`; by default the reference."""
        from vkviz.debug.compare.comparing import compare  # it opens further sessions

        return compare(self, against).findings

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

    def health(self) -> dict[str, Health]:
        """Of the inputs and every result so far. A device measures it without sending the tensors back."""
        return self.runner.health(self.cursor)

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
        specs = self.plan.inference.specs
        names = self.written_names(only)
        for batch in in_batches(names, lambda name: specs[self._value_name(name)].nbytes, _READ_BATCH_BYTES):
            yield from self.tensors(batch).items()

    def dump(self, path: str | PathLike[str], only: Sequence[str] = (), progress: Progress | None = None) -> list[str]:
        """Save them to a .npz, a .safetensors or a folder of .npy files. Returns their names."""
        return dump_session(self, Path(path), only, progress)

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
        if name in self.graph.output_values:
            return self.graph.output_values[name]
        if name in self.plan.inference.specs or name in self.plan.places or name in self.graph.producers:
            return name
        if name in self.graph.aliases:
            return self.graph.aliases[name]
        raise unknown_name("tensor", name, self.plan.inference.specs)

    def _check_open(self) -> None:
        if not self._close.alive:
            raise InputError("the session is closed")

    def _made_up(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        if isinstance(self.runner, RecordedRunner) and self.runner.planning_inputs is not None:
            return {name: fitted(array, shapes[name]) for name, array in self.runner.planning_inputs.items()}
        if self._given is not None:
            return {name: fitted(array, shapes[name]) for name, array in self._given.items()}
        return {each.name: seeded(self.graph, each, shapes[each.name], self._seed) for each in self.graph.inputs}

    def _adopt(self, arrays: Mapping[str, Array], strict: bool = True) -> Plan:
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
            if strict and (problem := refusal(self.graph, plan, self._plan)):
                raise problem.with_traceback(None)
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
        except (NodeError, DispatchLostError) as error:
            self._cursor = self.plan.spans[error.node].start
            raise


def _choices(
    precision: str | None, storage: str | None, packing: str | None
) -> tuple[Precision | None, Storage | None, Packing | None]:
    return choice(Precision, precision), choice(Storage, storage), choice(Packing, packing)
