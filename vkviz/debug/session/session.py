"""Open a graph or a trace for stepping, and keep the cursor right as the model is changed and called."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from os import PathLike
from typing import Concatenate

from numpy.typing import ArrayLike

from vkviz.debug.attaching import ShaderChoice, compiled_shaders, with_shaders
from vkviz.debug.inputs import conformed
from vkviz.debug.problems import why_it_stops
from vkviz.debug.session.model import Model, overriding
from vkviz.debug.session.stepper import NEEDS_A_MODEL, Stepper
from vkviz.debug.shapes import ShapeRequest
from vkviz.formats.building import GraphBuilder
from vkviz.formats.dumps import recording_of
from vkviz.formats.loading import load
from vkviz.formats.origin import Origin
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.gpu.connecting import SHADER_TIMEOUT
from vkviz_runtime.graph import Dim, Graph
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.runner import DeviceRunner, RecordedRunner, ReferenceRunner, Runner
from vkviz_runtime.runner.bare import TraceRun
from vkviz_runtime.tensor import Array, Shape
from vkviz_runtime.trace.trace import Trace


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


class Session(Stepper):
    def __init__(
        self,
        graph: Graph | GraphBuilder | Trace,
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
        changes_model = any((inputs, shape, precision, storage, packing, seed))
        if isinstance(graph, Trace):
            if changes_model or method or shader or device == "reference" or not isinstance(device, str | int | None):
                raise InputError(NEEDS_A_MODEL)
            super().__init__(TraceRun(graph, device, timeout, memory_budget), None)
            return
        graph = _chosen_graph(graph, method, shader)
        options = overriding(Options(memory_budget=memory_budget), precision, storage, packing)
        if not (live or device is not None or changes_model) and (recording := recording_of(graph)):
            runner: Runner = RecordedRunner(graph, recording)
        else:
            options = options._replace(modules=compiled_shaders(graph, {}))
            runner = _runner_on(device, graph, isolated, timeout)
        super().__init__(runner, Model(graph, options, runner, seed))
        try:
            if inputs is not None:
                self.set_inputs(inputs)
            if shape:
                self.resize(shape)
        except BaseException:
            self.close()
            raise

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
        return self.model.choices.made_up_inputs(self.model.source, self.shapes)

    @property
    def made_up_sizes(self) -> dict[str, int]:
        """The dims whose sizes vkviz chose, as neither the file nor the user did."""
        return self.model.choices.made_up_sizes(self.model.source, self.shapes)

    set_input = _keeping_place(Model.set_input)
    fill_input = _keeping_place(Model.fill_input)
    resize = _keeping_place(Model.resize)
    configure = _keeping_place(Model.configure)
    set_layout = _keeping_place(Model.set_layout)
    keep_in_float32 = _keeping_place(Model.keep_in_float32)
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
        self._cursor = min(self.model.runner.reached, self.steps.stop)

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
        self._cursor = plan.steps.stop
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
        if not self._cursor or self.cursor == self.steps.start:
            return None
        return "" if self.at_end else self.trace.commands[self.cursor - 1].node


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
