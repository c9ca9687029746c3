"""What a session runs: a graph, its inputs and overrides, and the plan that they give on its device."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from os import PathLike

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from vkviz.debug.inputs import as_edit, conformed, fitted, seeded
from vkviz.debug.problems import refusal
from vkviz.debug.session.carrying import carried_inputs, carried_options, with_stated_local_sizes
from vkviz.debug.session.origin import kernels_of, overrides_in
from vkviz.debug.shaders.attaching import ShaderChoice, compiled_shaders, with_shaders
from vkviz.debug.shapes import (
    ShapeRequest,
    check_shapes,
    choice,
    departures,
    dim_values,
    input_names,
    made_up_dims,
    resized,
    settled_dims,
)
from vkviz.debug.tensor_source import TensorSource
from vkviz.formats.dumps import STAND_IN, DumpedGraph
from vkviz.formats.origin import Origin
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.gpu.interface import DeviceInfo
from vkviz_runtime.graph import Dim, Graph
from vkviz_runtime.plan.dims import with_discovered_dims
from vkviz_runtime.plan.inference import shaping_inputs
from vkviz_runtime.plan.plan import Options, Plan, Precision
from vkviz_runtime.plan.plans import Plans
from vkviz_runtime.runner import RecordedRunner, Runner
from vkviz_runtime.tensor import Array, Extents, Layout, Packing, Shape, Storage


class Setup(ABC):
    """A change that is refused leaves it as it was."""

    def __init__(self, graph: Graph, options: Options, runner: Runner, seed: int) -> None:
        self.graph, self.runner = graph, runner
        self._close = weakref.finalize(self, runner.close)
        self._seed = seed
        self._shaping = shaping_inputs(graph)
        self._given: dict[str, Array] = {}  # the user's arrays, which a resize crops or repeats
        self._chosen_dims: set[str] = set()
        self._inherited = graph.origin if isinstance(graph, DumpedGraph) else Origin()
        self._plans = Plans(graph, with_stated_local_sizes(options, graph), runner.device.limits)
        self._plan: Plan | None = None

    @abstractmethod
    def reset(self) -> None:
        """Go to the start, as each new plan or input does."""

    @abstractmethod
    def _keeping_place(self) -> AbstractContextManager[None]:
        """Afterwards, run up to the same node again."""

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
        """Whether the user gave any."""
        return bool(self._given)

    @property
    def made_up_inputs(self) -> list[str]:
        """Those whose values vkviz chose: neither the user gave them nor the file, as its example."""
        return [
            port.name
            for port in self.graph.inputs
            if port.name not in self._given
            and (self._seed or not port.example or port.name in self._inherited.made_up_inputs)
        ]

    @property
    def made_up_sizes(self) -> dict[str, int]:
        """The dims whose sizes vkviz chose, as neither the file nor the user did."""
        open_dims = {*(dim.name for dim in made_up_dims(self.graph)), *self._inherited.made_up_sizes}
        sizes = dim_values(self.graph, self.shapes)
        return {name: size for name, size in sizes.items() if name in open_dims - self._chosen_dims}

    @property
    def origin(self) -> Origin:
        """Of the tensors that the session shows. A new run of a dump has that dump's overrides, beside its own."""
        is_as_dumped = isinstance(self.runner, RecordedRunner) and self.runner.planning_inputs is not None
        if is_as_dumped:
            return self._inherited
        edited_constants = (name for name in self._inherited.edited if name in self.graph.constants)
        return msgspec.structs.replace(
            self._inherited,
            kernels=kernels_of(self.runner),
            made_up_inputs=tuple(self.made_up_inputs),
            made_up_sizes=self.made_up_sizes,
            overrides=self._inherited.overrides | dict(overrides_in(self.options)),
            edited=tuple(dict.fromkeys([*edited_constants, *self.options.edits])),
            saturated=tuple(name for name in self._inherited.saturated if name not in self._given),
        )

    def notes(self) -> list[str]:
        lost = [
            f"{name} was saved as float16 held it, cut off at 65,504; {STAND_IN:,.0f} stands in for its true size"
            for name in self.origin.saturated
        ]
        return [*departures(self.graph, self.shapes), *lost]

    @cached_property
    def _graph_with_dims(self) -> Graph:
        return with_discovered_dims(self.graph)

    def set_inputs(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Use these arrays, whatever their shapes, and go to the start."""
        arrays = conformed(self.graph, inputs)
        self._adopt_unedited(arrays)
        self._given = arrays
        self._chosen_dims = {dim.name for dim in self.graph.dims}

    def set_input_file(self, files: str | PathLike[str], shape: ShapeRequest | None = None) -> list[str]:
        """`set_inputs` from files, spelled as for `--inputs`. Returns notes on what was assumed or left out.

        `shape` is for images and raw files, which have no shape of their own.
        """
        source = TensorSource(files)
        graph = self._graph_with_dims if source.needs_shapes else self.graph
        arrays, notes = source.inputs(graph, self.shapes, shape)
        self.set_inputs(arrays)
        return notes

    def fill_input(self, name: str, file: str | PathLike[str]) -> list[str]:
        """`set_input` from a file. Returns notes, as `set_input_file` does."""
        arrays, notes = TensorSource(file).one_input(self._graph_with_dims, name, self.shapes)
        self.set_input(*arrays.popitem())
        return notes

    def resize(self, shape: ShapeRequest) -> None:
        """Change dims or whole inputs, and run up to the same node again."""
        shapes = resized(self._graph_with_dims, self.shapes, shape)
        check_shapes(self.graph, shapes)
        with self._keeping_place():
            self._adopt_unedited(self._made_up(shapes))
            self._chosen_dims.update(settled_dims(self._graph_with_dims, shape))

    def set_input(self, name: str, array: ArrayLike) -> None:
        """Replace one input, and run up to the same node again. Inputs that are tied to its shape follow it."""
        shapes = resized(self._graph_with_dims, self.shapes, {name: np.shape(array)})
        check_shapes(self.graph, shapes)
        port = input_names(self.graph)[name]
        arrays = conformed(self.graph, self._made_up(shapes) | {port.name: array})
        with self._keeping_place():
            self._adopt_unedited(arrays)
            self._given = {each: arrays[each] for each in (*self._given, port.name)}
            self._chosen_dims.update(tie.dim for tie in port.sizes.values())

    # Overrides. Each keeps the inputs, the state and the place.

    def configure(self, *, precision: str | None, storage: str | None, packing: str | None) -> None:
        """Override every tensor's precision, storage and packing. None is the file's choice."""
        budget, edits, modules = self.options.memory_budget, self.options.edits, self.options.modules
        options = Options(*choices(precision, storage, packing), budget, edits=edits, modules=modules)
        self._replan(with_stated_local_sizes(options, self.graph))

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
        """Run a GLSL or SPIR-V file in place of a node's kernels."""
        graph = with_shaders(self.graph, {node: shader})
        path = (chosen := graph.nodes_by_name[node].shader) and chosen.path
        others = {each: module for each, module in self.options.modules.items() if each != path}
        self._replan(self.options._replace(modules=compiled_shaders(graph, others)), graph)

    def set_graph(self, graph: Graph) -> None:
        """Go on with an edited graph, which may be invalid. Inputs and sizes stay wherever they still fit."""
        if isinstance(self.runner, RecordedRunner):
            raise InputError(f"the tensors from {self.device.name} are recorded, so the graph cannot change")
        arrays, given = carried_inputs(self.graph, self.inputs, graph, self._seed, self._given.keys())
        options = carried_options(self.graph, self.options, graph)
        self._adopt_under(Plans(graph, options, self.device.limits), arrays, strict=False)
        self._given = {name: arrays[name] for name in given}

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
        except BaseException:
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
        return {
            port.name: fitted(self._given[port.name], shapes[port.name])
            if port.name in self._given
            else seeded(self.graph, port, shapes[port.name], self._seed)
            for port in self.graph.inputs
        }

    def _adopt(self, arrays: Mapping[str, Array], strict: bool = True) -> Plan:
        """Plan for these inputs, running whatever a shape waits for. On failure, the last good state stays."""
        shapes = {name: array.shape for name, array in arrays.items()}
        if not self._plans.was_last_for(shapes):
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
        except BaseException:
            if previous:
                self.runner.use(*previous)
            raise
        self._plan = plan
        self.reset()
        return plan


def choices(
    precision: str | None, storage: str | None, packing: str | None
) -> tuple[Precision | None, Storage | None, Packing | None]:
    return choice(Precision, precision), choice(Storage, storage), choice(Packing, packing)
