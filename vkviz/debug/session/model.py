"""A graph, its inputs and overrides, and the plan that they give on a runner."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from vkviz.debug.attaching import ShaderChoice, compiled_shaders, with_shaders, written_node
from vkviz.debug.inputs import as_edit, conformed, fitted
from vkviz.debug.problems import refusal
from vkviz.debug.session.carrying import carried_inputs, carried_options, with_stated_local_sizes
from vkviz.debug.session.choices import InputChoices
from vkviz.debug.session.planning import whole_plan
from vkviz.debug.shapes import (
    ShapeRequest,
    check_shapes,
    choice,
    departures,
    dim_values,
    input_names,
    resized,
    settled_dims,
)
from vkviz.debug.tensor_source import Given, TensorSource
from vkviz.formats.dumps import STAND_IN, origin_of
from vkviz.formats.origin import Origin
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Dim, Graph
from vkviz_runtime.plan.dims import with_discovered_dims
from vkviz_runtime.plan.inference import deciding_inputs, has_control, shaping_inputs
from vkviz_runtime.plan.plan import Options, Plan, Precision
from vkviz_runtime.plan.plans import Plans
from vkviz_runtime.runner import Runner
from vkviz_runtime.tensor import Array, Extents, Layout, Packing, Shape, Storage


class Model:
    """A change that is refused leaves it as it was. Any other takes the runner back to the start."""

    def __init__(self, graph: Graph, options: Options, runner: Runner, seed: int) -> None:
        self.source, self.runner = graph, runner  # the graph as it is written
        self.choices = InputChoices(seed, origin_of(graph))
        self.calls_begun = 0  # it changes whenever the state may have
        self._shaping = _planning_inputs(graph)
        self._plans = Plans(graph, with_stated_local_sizes(options, graph), runner.device.limits)
        self._plan: Plan | None = None

    @property
    def graph(self) -> Graph:
        """With the branches that the current call takes, and each round that it runs, as ordinary nodes."""
        return self.plan.inference.graph if has_control(self.source) else self.source

    @property
    def options(self) -> Options:
        return self._plans.options

    @property
    def plan(self) -> Plan:
        """For the current inputs. It lacks the nodes that cannot be run, and all that depend on them."""
        return self._plan or self.adopt(self._inputs_at(self.shapes), strict=False)

    def value_name(self, name: str) -> str:
        """The value behind the name of an output, or behind the file's own name for a tensor."""
        if name in self.graph.output_values:
            return self.graph.output_values[name]
        if name in self.plan.inference.specs or name in self.plan.trace.values or name in self.graph.producers:
            return name
        if name in self.graph.aliases:
            return self.graph.aliases[name]
        if inner := next((each for each in self.plan.trace.values if str(each) == name), None):
            return inner
        unrun = (each for each in self.source.regions if each not in self.plan.inference.entered)
        if any(name in each.values or name in each.aliases for each in unrun):
            raise InputError(f"{name} is in a branch or a loop that this call does not enter")
        raise unknown_name("tensor", name, self.plan.inference.specs)

    def next_call(self) -> None:
        self.runner.advance_state()
        self._begin_call()

    def reset_state(self) -> None:
        self.runner.reset_state()
        self._begin_call()

    def take_recorded_call(self, lacking: Collection[str]) -> None:
        """The runner has gone to another of its calls. It has only stand-ins for the inputs that are `lacking`."""
        arrays = dict(self.runner.recorded_inputs or {})
        self.adopt(arrays, strict=False)
        self.choices.captured = arrays.keys() - lacking
        self.calls_begun += 1

    def _begin_call(self) -> None:
        """Sizes and conditions may rest on the state."""
        self.calls_begun += 1
        if self._plan and self.source.states and self._plan.rests_on_a_run:
            self.adopt(self.runner.inputs, strict=False)

    # Inputs and shapes

    @property
    def shapes(self) -> dict[str, Shape]:
        if self._plan:
            return {each.name: self._plan.inference.specs[each.name].shape for each in self.source.inputs}
        return {each.name: (each.example or each).spec.shape for each in self.source.inputs}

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
    def origin(self) -> Origin:
        if self.runner.recorded_inputs is not None:
            return self.choices.inherited
        return self.choices.origin(self.source, self.shapes, self.options, self.runner.kernels)

    def notes(self) -> list[str]:
        lost = [
            f"{name} was saved as float16 held it, cut off at 65,504; {STAND_IN:,.0f} stands in for its true size"
            for name in self.origin.saturated
        ]
        return [*departures(self.source, self.shapes), *lost, *self.runner.notes()]

    @cached_property
    def _graph_with_dims(self) -> Graph:
        return with_discovered_dims(self.source)

    def inputs_in(self, files: str | PathLike[str], shape: ShapeRequest | None) -> Given:
        source = TensorSource(files)
        return source.inputs(self._graph_with_dims if source.needs_shapes else self.source, self.shapes, shape)

    def set_inputs(self, inputs: Mapping[str, ArrayLike]) -> None:
        arrays = conformed(self.source, inputs)
        self._adopt_unedited(arrays)
        self.choices.arrays, self.choices.dims = arrays, {dim.name for dim in self.source.dims}

    def set_input(self, name: str, array: ArrayLike) -> None:
        """Replace one input. Inputs that share a dim with it follow."""
        shapes = resized(self._graph_with_dims, self.shapes, {name: np.shape(array)})
        check_shapes(self.source, shapes)
        port = input_names(self.source)[name]
        arrays = conformed(self.source, self._inputs_at(shapes) | {port.name: array})
        self._adopt_unedited(arrays)
        self.choices.arrays = self.choices.arrays | {port.name: arrays[port.name]}
        self.choices.dims.update(size.dim for size in port.sizes.values())

    def fill_input(self, name: str, file: str | PathLike[str]) -> list[str]:
        """`set_input` from a file. Returns notes on what was assumed or left out."""
        arrays, notes = TensorSource(file).one_input(self._graph_with_dims, name, self.shapes)
        self.set_input(*arrays.popitem())
        return notes

    def resize(self, shape: ShapeRequest) -> None:
        """Change dims or whole inputs."""
        shapes = resized(self._graph_with_dims, self.shapes, shape)
        check_shapes(self.source, shapes)
        self._adopt_unedited(self._inputs_at(shapes))
        self.choices.dims.update(settled_dims(self._graph_with_dims, shape))

    # Overrides. Each keeps the inputs and the state.

    def configure(self, *, precision: str | None, storage: str | None, packing: str | None) -> None:
        """Override every tensor's precision, storage and packing. None is the file's choice."""
        options = overriding(self.options._replace(layouts={}, local_sizes={}), precision, storage, packing)
        self._replan(with_stated_local_sizes(options, self.source))

    def set_layout(self, value: str, layout: Layout) -> None:
        """Store one tensor so."""
        self._replan(self.options._replace(layouts={**self.options.layouts, self.value_name(value): layout}))

    def keep_in_float32(self, nodes: Iterable[str]) -> None:
        """Run these nodes in float32, and no others. A tensor is float32 if its writer and all its readers are."""
        names = frozenset(written_node(self.source, name).name for name in nodes)
        self._replan(self.options._replace(float32_nodes=names))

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
        graph = with_shaders(self.source, {node: shader})
        path = (chosen := written_node(graph, node).shader) and chosen.path
        others = {each: module for each, module in self.options.modules.items() if each != path}
        self._replan(self.options._replace(modules=compiled_shaders(graph, others)), graph)

    def set_graph(self, graph: Graph) -> None:
        """Go on with an edited graph, which may be invalid. Inputs and sizes stay wherever they still fit."""
        if self.runner.is_recorded:
            raise InputError(f"the tensors from {self.runner.device.name} are recorded, so the graph cannot change")
        arrays, given = carried_inputs(self.source, self.inputs, graph, self.choices.seed, self.choices.arrays)
        options = carried_options(self.source, self.options, graph)
        self._adopt_under(Plans(graph, options, self.runner.device.limits), arrays, strict=False)
        earlier, self.choices.arrays = self.choices.given_shapes, {name: arrays[name] for name in given}
        self.choices.recall_shapes(earlier)

    def reload_shaders(self) -> None:
        """Compile every shader's file again. If one is refused, the last good ones stay."""
        self._replan(self.options._replace(modules=compiled_shaders(self.source, {})))

    def edit(self, name: str, array: ArrayLike) -> None:
        """From now on a result or a constant holds this, until the inputs change or `undo_edits`."""
        value = self.value_name(name)
        edits = {**self.options.edits, value: as_edit(self.graph, self.plan, value, array)}
        self._replan(self.options._replace(edits=edits))

    def undo_edits(self) -> None:
        self._replan(self.options._replace(edits={}))

    def _replan(self, options: Options, graph: Graph | None = None) -> None:
        arrays = dict(self.runner.inputs) if self._plan else self._inputs_at(self.shapes)
        self._adopt_under(Plans(graph or self.source, options, self.runner.device.limits), arrays)

    def _adopt_unedited(self, arrays: dict[str, Array]) -> None:
        """An edit belongs to the call in which it was made."""
        if self.options.edits:
            self._adopt_under(Plans(self.source, self.options._replace(edits={}), self.runner.device.limits), arrays)
        else:
            self.adopt(arrays)

    def _adopt_under(self, plans: Plans, arrays: dict[str, Array], strict: bool = True) -> None:
        previous = self._plans
        try:
            self._use_plans(plans)
            self.adopt(arrays, strict)
        except BaseException:
            self._use_plans(previous)
            raise

    def _use_plans(self, plans: Plans) -> None:
        old, new = self._plans.options, plans.options
        if plans.graph is not self.source or old.edits is not new.edits or old.modules is not new.modules:
            self.runner.adopt(plans.graph)
        if plans.graph is not self.source:
            self._shaping = _planning_inputs(plans.graph)
            self.__dict__.pop("_graph_with_dims", None)
        self._plans, self.source = plans, plans.graph

    def _inputs_at(self, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        if (recorded := self.runner.recorded_inputs) is not None:
            return {name: fitted(array, shapes[name]) for name, array in recorded.items()}
        return self.choices.inputs_at(self.source, shapes)

    def adopt(self, arrays: Mapping[str, Array], strict: bool = True) -> Plan:
        """Plan for these inputs, running whatever a shape waits for. On failure, the last good state stays."""
        shapes = {name: array.shape for name, array in arrays.items()}
        if not self._plans.was_last_for(shapes):
            check_shapes(self.source, shapes)
        previous = self._plan and (self._plan, self.runner.inputs)
        try:
            plan = whole_plan(self._plans, self.runner, arrays, {name: arrays[name] for name in self._shaping})
            if strict and (problem := refusal(plan.inference.graph, plan, self._plan)):
                raise problem.with_traceback(None)
            self.runner.follow(plan, arrays)
        except BaseException:
            if previous:
                self.runner.follow(*previous)
            raise
        self._plan = self.runner.plan
        return self._plan


def _planning_inputs(graph: Graph) -> list[str]:
    return [*shaping_inputs(graph), *deciding_inputs(graph)]


def overriding(options: Options, precision: str | None, storage: str | None, packing: str | None) -> Options:
    return options._replace(
        precision=choice(Precision, precision), storage=choice(Storage, storage), packing=choice(Packing, packing)
    )
