"""The cursor through a trace's commands, and the tensors behind it."""

import fnmatch
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

from vkviz.debug.captures.program import Program
from vkviz.debug.captures.run import CaptureRun
from vkviz.debug.captures.viewed_run import ViewedRun
from vkviz.debug.linked.runner import LinkedRunner, MayBeLinked
from vkviz.debug.problems import why_it_stops
from vkviz.debug.progress import Progress
from vkviz.debug.session.model import Model
from vkviz_runtime.errors import DispatchLostError, InputError, NodeError, unknown_name
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.host import in_batches
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.runner.bare import command_nodes
from vkviz_runtime.runner.run import Run
from vkviz_runtime.tensor import Array, TensorSpec
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.trace.commands import Command
from vkviz_runtime.trace.executor import DeviceInfo
from vkviz_runtime.trace.replay import Replay
from vkviz_runtime.trace.trace import Trace

_READ_BATCH_BYTES = 32 * 2**20
_NEEDS_A_DEVICE = "this needs dispatches that run here; choose a Vulkan device"
NEEDS_A_MODEL = "this needs a model, and the session has only a trace of commands"


class Stepper:
    """The cursor is an index into `trace.commands`: all before it have run, and it is the next."""

    def __init__(self, runner: Run, model: Model | None) -> None:
        self.runner, self._model = runner, model
        self._viewed = runner if isinstance(runner, ViewedRun) else None
        self._close = weakref.finalize(self, runner.close)
        self._cursor = 0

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
    def replay(self) -> Replay:
        if self.runner.replay is None:
            raise InputError(_NEEDS_A_DEVICE)
        return self.runner.replay

    @property
    def gpu_ms(self) -> Mapping[int, float]:
        """For the commands that were timed."""
        return self.runner.replay.gpu_ms if self.runner.replay else {}

    @property
    def has_model(self) -> bool:
        return self._model is not None

    @property
    def model(self) -> Model:
        """To read from. Change it through the session, whose cursor must follow."""
        if not self._model:
            raise InputError(NEEDS_A_MODEL)
        return self._model

    @property
    def has_capture(self) -> bool:
        """Whether it has a capture and no model."""
        return self._viewed is not None

    @property
    def linked(self) -> LinkedRunner | None:
        """If it has a model whose dispatches are those of a capture."""
        return self.runner.linked if isinstance(self.runner, MayBeLinked) else None

    @property
    def captured(self) -> Program | None:
        """The capture that its commands are from, with or without a model."""
        run = self._viewed or self.linked
        return run.program if run else None

    @property
    def viewed_run(self) -> ViewedRun:
        if not self._viewed:
            raise InputError("this needs a capture of a program")
        return self._viewed

    @property
    def capture_run(self) -> CaptureRun:
        if not isinstance(run := self.viewed_run, CaptureRun):
            raise InputError(_NEEDS_A_DEVICE)
        return run

    @property
    def program(self) -> Program:
        """To read from, and for its views. Change its shaders through the session."""
        return self.viewed_run.program

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def plan(self) -> Plan:
        if not self._close.alive:
            raise InputError("the session is closed")
        return self.model.plan

    # Stepping

    @property
    def trace(self) -> Trace:
        if self._model:
            return self.plan.trace
        return self._viewed.program.trace if self._viewed else self.replay.trace

    @property
    def nodes(self) -> Sequence[Node]:
        """The model's. Without one, each command stands for a node."""
        return self.graph.nodes if self._model else command_nodes(self.trace)

    @property
    def spans(self) -> Mapping[str, range]:
        """The commands of each node that can be run."""
        return self.plan.spans if self._model else self.trace.spans

    @property
    def steps(self) -> range:
        return self.plan.steps if self._model else range(len(self.trace.commands))

    @property
    def cursor(self) -> int:
        return max(self._cursor, self.steps.start)

    @property
    def at_end(self) -> bool:
        return self.cursor >= self.steps.stop

    def reset(self) -> None:
        self._cursor = 0

    def step(self) -> Command | None:
        """Run one command and return it, or None at the end."""
        if (index := self.cursor) not in self.steps:
            return None
        self.seek(index + 1)
        return self.trace.commands[index]

    def step_back(self) -> Command | None:
        """Undo one command and return it, or None at the start."""
        if (index := self.cursor - 1) not in self.steps:
            return None
        self.seek(index)
        return self.trace.commands[index]

    def run_to(self, node: str) -> None:
        """Move, forwards or back, to just after this node."""
        if node not in self.spans:
            if self._model and node in self.graph.nodes_by_name:
                raise why_it_stops(self.graph, self.plan, node)
            raise unknown_name("node", node, self.spans)
        self.seek(self.spans[node].stop)

    def seek(self, cursor: int, progress: Progress | None = None) -> None:
        """With `progress`, it goes in strides that are short enough to cancel between."""
        steps = self.steps
        cursor = min(max(cursor, steps.start), steps.stop)
        for stop in progress.strides(self.cursor, cursor) if progress else [cursor]:
            with self._stopping_at_faults():
                self.runner.seek(stop)
            self._cursor = stop

    @contextmanager
    def _stopping_at_faults(self) -> Iterator[None]:
        """Bad data leaves the cursor before the node that found it, so that its inputs can be read."""
        try:
            yield
        except (NodeError, DispatchLostError) as error:
            self._cursor = self.spans[error.node].start
            raise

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
        return (self.plan if self._model else self.trace).is_written(value, self.cursor)

    def written_names(self, only: Sequence[str] = ()) -> list[str]:
        """Every tensor written so far, or those whose names match a pattern in `only`."""
        names = [name for name in self._specs() if self.is_written(self._value_name(name))]
        aliases = self.graph.aliases if self._model else {}
        matches = {pattern: {*fnmatch.filter(names, pattern), aliases.get(pattern, pattern)} for pattern in only}
        for pattern, matched in matches.items():
            if matched.isdisjoint(names):
                raise unknown_name("tensor", pattern, names)
        return [name for name in names if not only or any(name in matched for matched in matches.values())]

    def written(self, only: Sequence[str] = ()) -> Iterator[tuple[str, Array]]:
        """Those tensors, read a few at a time."""
        specs = self._specs()
        for batch in in_batches(self.written_names(only), lambda name: specs[name].nbytes, _READ_BATCH_BYTES):
            yield from self.tensors(batch).items()

    def _specs(self) -> dict[str, TensorSpec]:
        """Of every tensor that a user can ask for, and that the plan reaches."""
        if not self._model:
            return {name: each.tensor.spec for name, each in self.trace.values.items() if self.runner.holds(name)}
        specs = self.plan.inference.specs
        if self.linked:
            specs = {name: spec for name, spec in specs.items() if self.runner.holds(name)}
        return {**specs, **{name: specs[value] for name, value in self.graph.output_values.items() if value in specs}}

    def _value_name(self, name: str) -> str:
        if self._model:
            return self._model.value_name(name)
        if name not in self.trace.values:
            raise unknown_name("tensor", name, self.trace.values)
        return name
