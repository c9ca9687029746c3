"""The cursor through a run's commands, and the tensors behind it."""

import fnmatch
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from os import PathLike
from typing import Any, Concatenate, Self

from numpy.typing import ArrayLike

from vkviz.debug.attaching import ShaderChoice, compiled_shaders, with_shaders
from vkviz.debug.inputs import conformed
from vkviz.debug.problems import why_it_stops
from vkviz.debug.progress import Progress
from vkviz.debug.session.model import Model, overriding
from vkviz.debug.shapes import ShapeRequest
from vkviz.formats.building import GraphBuilder
from vkviz.formats.dumps import recording_of
from vkviz.formats.loading import load
from vkviz.formats.origin import Origin
from vkviz_runtime.errors import DispatchLostError, InputError, NodeError, unknown_name
from vkviz_runtime.gpu.connecting import SHADER_TIMEOUT
from vkviz_runtime.graph import Dim, Graph
from vkviz_runtime.host import in_batches
from vkviz_runtime.plan.plan import Options, Plan
from vkviz_runtime.runner import DeviceRunner, RecordedRunner, ReferenceRunner, Runner
from vkviz_runtime.runner.run import Run
from vkviz_runtime.tensor import Array, Shape
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.trace.commands import Dispatch, Phase
from vkviz_runtime.trace.executor import DeviceInfo

_READ_BATCH_BYTES = 32 * 2**20


def _keeping_place[**Arguments, Result](
    change: Callable[Concatenate[Model, Arguments], Result],
) -> "Callable[Concatenate[Session, Arguments], Result]":
    """A change of the model as a method of the session, which then runs up to the same node again."""

    @wraps(change)
    def method(session: "Session", /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        last_node = session._last_node()
        result = change(session.model, *arguments, **keywords)
        session.reset()
        if last_node is not None:
            spans = session.plan.spans
            session.seek(spans[last_node].stop if last_node in spans else len(session.plan.dispatches))
        return result

    return method


class Session:
    """The cursor is an index into `plan.dispatches`: all before it have run, and it is the next."""

    def __init__(
        self,
        graph: Graph | GraphBuilder,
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
        graph = _chosen_graph(graph, method, shader)
        options = overriding(Options(memory_budget=memory_budget), precision, storage, packing)
        is_live = live or device is not None or any((inputs, shape, precision, storage, packing, seed))
        if not is_live and (recording := recording_of(graph)):
            runner: Runner = RecordedRunner(graph, recording)
        else:
            options = options._replace(modules=compiled_shaders(graph, {}))
            runner = _runner_on(device, graph, isolated, timeout)
        self.runner: Run = runner
        self._close = weakref.finalize(self, runner.close)
        self._cursor = 0
        self._model = Model(graph, options, runner, seed)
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
    def replay(self) -> Any:
        if self.runner.replay is None:
            raise InputError("this needs dispatches that run here; choose a Vulkan device")
        return self.runner.replay

    # Stepping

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

    def seek(self, cursor: int, progress: Progress | None = None) -> None:
        """With `progress`, it goes in strides that are short enough to cancel between."""
        cursor = min(max(cursor, self.first_step), self.plan.start_of(Phase.OUTPUT))
        for stop in progress.strides(self.cursor, cursor) if progress else [cursor]:
            with self._stopping_at_faults():
                self.runner.seek(stop)
            self._cursor = stop

    # Tensors

    def tensor(self, name: str) -> Array:
        """An input, a constant, a node's result or an output, as it was when written."""
        return self.tensors([name])[name]

    def tensors(self, names: Sequence[str]) -> dict[str, Array]:
        values = [self.model.value_name(name) for name in names]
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
        names = [name for name in dict.fromkeys(everything) if self.is_written(self.model.value_name(name))]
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
        for batch in in_batches(names, lambda name: specs[self.model.value_name(name)].nbytes, _READ_BATCH_BYTES):
            yield from self.tensors(batch).items()

    # The model

    @property
    def model(self) -> Model:
        """To read from. Change it through the session, whose cursor must follow."""
        return self._model

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def plan(self) -> Plan:
        if not self._close.alive:
            raise InputError("the session is closed")
        return self.model.plan

    @property
    def options(self) -> Options:
        return self.model.options

    @property
    def inputs(self) -> Mapping[str, Array]:
        return self.model.inputs

    @property
    def shapes(self) -> dict[str, Shape]:
        return self.model.shapes

    @property
    def dims(self) -> dict[Dim, int]:
        return self.model.dims

    @property
    def origin(self) -> Origin:
        return self.model.origin

    @property
    def made_up_inputs(self) -> list[str]:
        """Those whose values vkviz chose: neither the user gave them nor the file, as its example."""
        return self.model.choices.made_up_inputs(self.graph)

    @property
    def made_up_sizes(self) -> dict[str, int]:
        """The dims whose sizes vkviz chose, as neither the file nor the user did."""
        return self.model.choices.made_up_sizes(self.graph, self.shapes)

    set_input = _keeping_place(Model.set_input)
    fill_input = _keeping_place(Model.fill_input)
    resize = _keeping_place(Model.resize)
    configure = _keeping_place(Model.configure)
    set_layout = _keeping_place(Model.set_layout)
    set_local_size = _keeping_place(Model.set_local_size)
    set_shader = _keeping_place(Model.set_shader)
    reload_shaders = _keeping_place(Model.reload_shaders)
    edit = _keeping_place(Model.edit)
    undo_edits = _keeping_place(Model.undo_edits)

    def set_inputs(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Use these arrays, whatever their shapes, and go to the start."""
        self.model.set_inputs(inputs)
        self.reset()

    def set_input_file(self, files: str | PathLike[str], shape: ShapeRequest | None = None) -> list[str]:
        """`set_inputs` from files, spelled as for `--inputs`. Returns notes on what was assumed or left out.

        `shape` is for images and raw files, which have no shape of their own.
        """
        arrays, notes = self.model.inputs_in(files, shape)
        self.set_inputs(arrays)
        return notes

    def set_graph(self, graph: Graph) -> None:
        """Go on with an edited graph, from the first dispatch that the edit has changed."""
        self.model.set_graph(graph)
        self._cursor = min(self.model.runner.reached, self.plan.start_of(Phase.OUTPUT))

    # Calls of the model

    def run(self, inputs: Mapping[str, ArrayLike] | None = None) -> dict[str, Array]:
        """One whole call, on these inputs or the current ones. It commits state, such as a KV cache."""
        if inputs is not None:
            self.set_inputs(inputs)
        self.next_call()
        return self.outputs(commit=True)

    def next_call(self) -> None:
        """Go to the start of a new call, with the state that the last whole one left."""
        self.model.next_call()
        self.reset()

    def reset_state(self) -> None:
        self.model.reset_state()
        self.reset()

    def outputs(self, *, commit: bool = False) -> dict[str, Array]:
        """Run the current call to its end. With `commit`, the next call starts from the state that this one leaves."""
        plan = self.plan
        if plan.problem:
            self.seek(len(plan.dispatches))
            raise why_it_stops(self.graph, plan)
        with self._stopping_at_faults():
            outputs = self.model.runner.finish(commit=commit)
        self._cursor = plan.start_of(Phase.OUTPUT)
        return outputs

    @contextmanager
    def calling_again(self) -> Iterator[Callable[[], dict[str, Array]]]:
        """Gives a function that makes the current call afresh, from arrays to outputs. The cursor comes back."""
        inputs, cursor = self.inputs, self.cursor

        def call() -> dict[str, Array]:
            self.model.adopt(conformed(self.graph, inputs))
            return self.outputs()

        try:
            yield call
        finally:
            self.model.adopt(inputs, strict=False)
            self.seek(cursor)

    def _last_node(self) -> str | None:
        """The one that has just run. None at the start, and an empty name at the end."""
        if not self._cursor or self.cursor == self.first_step:
            return None
        return "" if self.at_end else self.plan.dispatches[self.cursor - 1].node

    @contextmanager
    def _stopping_at_faults(self) -> Iterator[None]:
        """Bad data leaves the cursor before the node that found it, so that its inputs can be read."""
        try:
            yield
        except (NodeError, DispatchLostError) as error:
            self._cursor = self.plan.spans[error.node].start
            raise


def _chosen_graph(graph: Graph | GraphBuilder, method: str | None, shaders: Mapping[str, ShaderChoice] | None) -> Graph:
    graph = graph if isinstance(graph, Graph) else graph.built()
    if method not in (None, graph.method):
        if graph.path is None:
            raise unknown_name("method", str(method), graph.methods)
        graph = load(graph.path, method)
    return with_shaders(graph, shaders) if shaders else graph


def _runner_on(device: str | int | Runner | None, graph: Graph, isolated: bool, timeout: float) -> Runner:
    if device == "reference":
        return ReferenceRunner(graph)
    if isinstance(device, str | int | None):
        return DeviceRunner(graph, device, isolated=isolated, timeout=timeout)
    return device
