"""What the panels draw from. The worker makes the immutable parts, so the window never touches the Session."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vkviz.debug.breakpoints import Condition
from vkviz.debug.compare.baselines import Baseline, LiveBaseline
from vkviz.debug.compare.judging import Comparison
from vkviz.debug.findings import Finding
from vkviz.debug.session import Session
from vkviz.formats.editing import EMPTY
from vkviz.gui.control.document import Document
from vkviz.gui.control.experiment import Experiment
from vkviz.gui.control.file_watch import ReadFiles, stamps_of
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Dim, Graph, UserShader
from vkviz_runtime.kernel.user_module import CompileError
from vkviz_runtime.plan.plan import Options, Plan
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.tensor import Array, Shape, Tensor
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.trace.commands import Phase
from vkviz_runtime.trace.limits import Limits


@dataclass(frozen=True, eq=False)
class Snapshot:
    graph: Graph
    plan: Plan
    cursor: int
    shapes: dict[str, Shape]
    dims: dict[Dim, int]
    ties: dict[Dim, list[str]]
    notes: list[str]
    gpu_ms: dict[int, float]
    device: str
    options: Options
    call: tuple[Plan, int, int]  # two snapshots of one call differ only in their cursor
    limits: Limits
    is_recorded: bool  # its tensors were made elsewhere
    kernels: Kernels  # whose computed them
    inputs: Mapping[str, Array]
    seed: int
    experiment: Experiment

    @classmethod
    def of(cls, session: Session, seed: int) -> "Snapshot":
        plan, dims = session.plan, session.dims
        names = session.inputs.keys() - session.made_up_inputs if session.model.choices.arrays else ()
        given = {name: session.inputs[name] for name in names}
        return cls(
            graph=session.graph,
            plan=plan,
            cursor=session.cursor,
            shapes=session.shapes,
            dims=dims,
            ties={dim: session.model.tied_to(dim) for dim in dims},
            notes=session.model.notes(),
            gpu_ms=dict(session.gpu_ms),
            device=session.device.name,
            options=session.options,
            call=(plan, id(session.inputs), session.model.calls_begun),
            limits=session.device.limits,
            is_recorded=session.runner.is_recorded,
            kernels=session.runner.kernels,
            inputs=session.inputs,
            seed=seed,
            experiment=Experiment.of(session.graph, session.options, session.shapes, given),
        )

    @property
    def device_name(self) -> str:
        """Without the driver's details, which stand last. `Adreno (TM) 740` stays whole."""
        return re.sub(r"( \([^()]*\))+$", "", self.device)

    @property
    def is_foreign(self) -> bool:
        """Its plan orders the nodes and places the tensors, but none of its dispatches has run."""
        return self.kernels is Kernels.OTHER

    @property
    def steps(self) -> range:
        return range(self.plan.start_of(Phase.COMPUTE), self.plan.start_of(Phase.OUTPUT))

    @cached_property
    def stepped_nodes(self) -> list[str]:
        """Those that compute a tensor in each call, in running order."""
        graph, on_host = self.graph, self.plan.inference.host_values
        planned = (node for node in graph.nodes if node.name in self.plan.spans)
        varying = (node for node in planned if not graph.fixed_values.issuperset(node.reads))
        return [node.name for node in varying if on_host.keys().isdisjoint(node.outputs)]

    @property
    def next_node(self) -> str | None:
        return self.plan.dispatches[self.cursor].node if self.cursor in self.steps else None

    def unplanned_shader(self, node: str) -> Path | None:
        """A user's that ran where a dump was made. The plan has vkviz's own kernels in its place."""
        shader = self.graph.nodes_by_name[node].shader if node in self.graph.nodes_by_name else None
        return shader.path if shader and self.is_recorded and self.kernels is Kernels.VKVIZ else None

    def problem_at(self, node: str) -> str | None:
        return self.plan.problems[node].reason if node in self.plan.problems else None


@dataclass(frozen=True, eq=False)
class TensorView:
    name: str
    array: Array | None  # None until it is written
    health: Health | None
    tensor: Tensor | None  # None if only the host has it
    lack: str = ""  # why a tensor that is written has no values

    @classmethod
    def of(cls, session: Session, name: str) -> "TensorView":
        place = session.plan.trace.values.get(name)
        tensor = place.tensor if place and place.resource else None
        if not session.is_written(name):
            return cls(name, None, None, tensor)
        try:
            array = session.tensor(name)
        except InputError as error:
            if not session.runner.is_recorded:
                raise
            return cls(name, None, None, tensor, str(error))
        return cls(name, array, Health.of(array), tensor)


class Selection(NamedTuple):
    node: str | None = None  # or an input, a state or an output
    dispatch: int | None = None
    tensor: str | None = None


@dataclass(frozen=True, eq=False)
class Elements:
    tensor: str
    indices: Array  # [count, rank]

    def within(self, tensor: str, shape: Shape) -> Array:
        """Those that a tensor has. It may have been resized since."""
        if tensor != self.tensor or self.indices.shape[1] != len(shape):
            return np.zeros((0, len(shape)), int)
        return np.asarray(self.indices[(self.indices < shape).all(1)])


class Tone(Enum):
    NOTE = auto()
    CAUTION = auto()  # nothing has failed, but something was left out
    ERROR = auto()


class Message(NamedTuple):
    text: str
    tone: Tone = Tone.NOTE
    node: str | None = None


class AwaitedShader(NamedTuple):
    """One that a node has refused so far."""

    node: str
    shader: UserShader


@dataclass(frozen=True, eq=False)
class Judgement:
    """What a search for faults, a probe or a check gave."""

    comparison: Comparison
    title: str  # of what was asked
    nodes: list[str]  # those that were judged or should have been, in running order
    ask_again: Callable[[], None]
    basis: object  # the state's, when it was made


@dataclass
class State:
    document: Document = field(default_factory=lambda: Document(EMPTY))
    snapshot: Snapshot | None = None
    view: TensorView | None = None
    selection: Selection = Selection()  # noqa: RUF009
    breakpoints: frozenset[str | Condition] = frozenset()
    message: Message | None = None  # about the last action
    other_run: Baseline = field(default_factory=LiveBaseline)  # what errors and differences are measured against
    other_file: ReadFiles = field(default_factory=ReadFiles)  # if that Run is one
    picked: Elements | None = None
    hovered: Elements | None = None
    notes: dict[str, str] = field(default_factory=dict)  # by topic, what stays true whatever the user does next
    devices: tuple[str, ...] = ()
    judgement: Judgement | None = None
    compile_error: CompileError | None = None  # until that shader compiles again
    awaited_shader: AwaitedShader | None = None
    unsaved_shaders: dict[Path, str] = field(default_factory=dict)  # what was typed in the app's editor

    def toggle_breakpoint(self, node: str | None = None) -> None:
        """By default on the selected node."""
        if (node := node or self.selection.node) and self.snapshot and node in self.snapshot.graph.nodes_by_name:
            self.breakpoints ^= {node}

    @property
    def has_unsaved_work(self) -> bool:
        return self.document.is_modified or bool(self.unsaved_shaders)

    @property
    def shader_files(self) -> list[Path]:
        """Those in use, and those that have been refused so far."""
        modules = self.snapshot.options.modules.values() if self.snapshot else ()
        files = [file for module in modules for file in module.files]
        files += [self.awaited_shader.shader.path] if self.awaited_shader else []
        return files + ([self.compile_error.file] if self.compile_error else [])

    @property
    def basis(self) -> object:
        """All that a verdict is about."""
        run = self.snapshot and self.snapshot.call, self.document.graph, self.other_run
        shaders = self.awaited_shader, self.compile_error, dict(self.unsaved_shaders), stamps_of(self.shader_files)
        return run, shaders, self.document.changed_files, self.other_file.changed

    @property
    def current_judgement(self) -> Judgement | None:
        return self.judgement if self.judgement and self.judgement.basis == self.basis else None

    @property
    def findings(self) -> list[Finding]:
        return judgement.comparison.findings if (judgement := self.current_judgement) else []
