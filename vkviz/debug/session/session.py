"""The cursor through a setup's plan, and the tensors behind it."""

import fnmatch
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from vkviz.debug.breakpoints import Condition, Stop, run_to_breakpoint
from vkviz.debug.dumping import dump_session, recorded_runner
from vkviz.debug.inputs import conformed
from vkviz.debug.problems import why_it_stops
from vkviz.debug.progress import Progress
from vkviz.debug.session.setup import Setup, choices
from vkviz.debug.shaders.attaching import ShaderChoice, compiled_shaders, with_shaders
from vkviz.debug.shapes import (
    ShapeRequest,
)
from vkviz.debug.verdict import Report
from vkviz.formats.loading import load
from vkviz_runtime.errors import DispatchLostError, InputError, NodeError, unknown_name
from vkviz_runtime.graph import Graph
from vkviz_runtime.host import in_batches
from vkviz_runtime.kernel.program import Dispatch, Phase
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.runner import DeviceRunner, ReferenceRunner, Runner
from vkviz_runtime.runner.connection import SHADER_TIMEOUT
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health

if TYPE_CHECKING:
    from vkviz.debug.compare.runs import Run
    from vkviz.formats.building import GraphBuilder

_READ_BATCH_BYTES = 32 * 2**20


class Session(Setup):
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
        graph = with_shaders(graph, shader) if shader else graph
        self.breakpoints: set[str | Condition] = set()  # a string is a node
        self.calls_begun = 0  # it changes whenever the state may have
        self._cursor = 0
        options = Options(*choices(precision, storage, packing), memory_budget)
        is_live = live or device is not None or any((inputs, shape, precision, storage, packing, seed))
        runner: Runner | None = None if is_live else recorded_runner(graph)
        if runner is None:
            options = options._replace(modules=compiled_shaders(graph, {}))
            if isinstance(device, Runner):
                runner = device
            elif device == "reference":
                runner = ReferenceRunner(graph)
            else:
                runner = DeviceRunner(graph, device, isolated=isolated, timeout=timeout)
        super().__init__(graph, options, runner, seed)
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

    def set_graph(self, graph: Graph) -> None:
        """Go on from the first dispatch that the edit has changed."""
        super().set_graph(graph)
        self._cursor = min(self.runner.reached, self.plan.start_of(Phase.OUTPUT))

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

    def compare(self, against: "str | PathLike[str] | Run | None" = None) -> Report:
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
