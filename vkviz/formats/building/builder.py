"""Collect calls into a Graph. Each is checked as it is made, so a mistake fails at its own line."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vkviz.formats.building.arguments import sorted_out, takes_list
from vkviz.formats.building.proxy import Length, Proxy, operator_named
from vkviz.formats.building.shapes import Shapes
from vkviz.formats.draft import Draft, result_name
from vkviz.formats.editing.tidying import check_free
from vkviz.formats.graph_json import save_graph
from vkviz.formats.graph_json.attributes import check_names, plain_attributes, to_json
from vkviz.formats.graph_json.contents import made, number_name, number_weight
from vkviz.formats.graph_json.conventions import check_dim, chosen_layout, ends_of, sized_input
from vkviz.formats.graph_json.entries import (
    GRAPH_VERSION,
    PRECISIONS,
    VERSION_KEY,
    FormatEntry,
    GraphEntry,
    TensorEntry,
)
from vkviz.formats.graph_json.text import as_entry
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Dim, Format, Graph, Node, Output, Ref, Size, State, UserShader, Weight
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.tensor import Array, DType, TensorSpec
from vkviz_runtime.tensor.types import check_shape, convert, holds_numbers


class GraphBuilder:
    """Every operator is a method: `graph.where(mask, x, 0)`. `built()` gives the immutable graph."""

    def __init__(self, *, precision: str | None = None, storage: str | None = None, packing: str | None = None) -> None:
        choices = {VERSION_KEY: GRAPH_VERSION, "precision": precision, "storage": storage, "packing": packing}
        self._choices = as_entry(choices, GraphEntry)
        self._draft = Draft()
        self._nodes: dict[str, Node] = {}
        self._dims: dict[str, Dim] = {}
        self._states: dict[str, State] = {}
        self._shapes = Shapes(self._draft.constants, self._draft.formats)

    # What is given

    def dim(self, name: str, default: int = 16, min: int = 1, max: int | None = None) -> Length:
        """A size that may differ between calls."""
        if name in self._dims:
            raise InputError(f"there is a dim named {name} already")
        self._dims[name] = check_dim(Dim(name, default, min, max))
        return Length(self, Size(name))

    def input(
        self,
        name: str,
        shape: Sequence[int | str | Length] | None = None,
        dtype: Any = None,
        example: ArrayLike | None = None,
    ) -> Proxy:
        """A size is a number or a dim. A name that `dim` has not declared makes one of 16."""
        weight = None if example is None else Weight.of(_array(example, dtype))
        if shape is None and weight is None:
            raise InputError(f"the input {name} needs a shape or an example")
        stated = weight.spec.shape if weight and shape is None else shape or ()
        sizes = [each.size if isinstance(each, Length) else each for each in stated]
        for each in sizes:
            if isinstance(each, str) and each not in self._dims:
                self.dim(each)
        port = sized_input(name, sizes, weight.spec.dtype if weight else _dtype(dtype or "float32"), self._dims, weight)
        value = self._given(name, "input", (port.example or port).spec)
        self._draft.inputs.append(port)
        return value

    def constant(self, data: ArrayLike, name: str | None = None, dtype: Any = None) -> Proxy:
        """Floats are float32, unless they are float16 or `dtype` says otherwise."""
        return self._constant(Weight.of(_array(data, dtype)), name)

    def random(self, shape: Sequence[int], name: str | None = None, dtype: Any = "float32", **how: float) -> Proxy:
        """Takes `seed`, and `std` or `low` and `high`. By default each has a seed of its own."""
        return self._made(name, shape, dtype, random={"seed": len(self._draft.constants), **how})

    def ramp(self, shape: Sequence[int], name: str | None = None, dtype: Any = "float32", **how: float) -> Proxy:
        """Takes `start` and `step`."""
        return self._made(name, shape, dtype, ramp=how or True)

    def state(self, name: str, initial: ArrayLike, dtype: Any = None) -> Proxy:
        """A value that is kept from call to call. `update` says what it becomes."""
        weight = Weight.of(_array(initial, dtype))
        value = self._given(name, "state", weight.spec)
        self._states[name] = State(name, weight, name)
        return value

    def update(self, state: Proxy, value: Proxy) -> None:
        if self._name_of(state) not in self._states:
            raise InputError(f"{state.name} is no state")
        if (spec := self.spec_of(value)) and spec.shape != state.shape:
            raise InputError(f"{state.name} has shape {list(state.shape)}, and {value.name} has {list(spec.shape)}")
        self._states[state.name] = self._states[state.name]._replace(update=self._name_of(value))

    # Nodes

    def __getattr__(self, kind: str) -> Callable[..., Proxy]:
        return operator_named(self, kind)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *REGISTRY]

    def call(
        self,
        kind: str,
        /,
        *arguments: Any,
        name: str | None = None,
        shader: str | os.PathLike[str] | UserShader | None = None,
        **named: Any,
    ) -> Proxy:
        """Add a node. An operand is a Proxy, an array, a number or None, and an attribute may hold Proxies and dims."""
        check_names(kind, {})
        with self._all_or_nothing():
            node = self._node(kind, *sorted_out(kind, arguments, named), name)
        if shader is not None:
            own = shader if isinstance(shader, UserShader) else UserShader(Path(shader))
            node = replace(node, shader=own._replace(path=own.path.absolute()))
        self._add(node)
        return Proxy(self, node.name)

    def results_of(self, value: Proxy) -> list[Proxy]:
        if (node := self._nodes.get(value.name)) is None:
            raise InputError(f"{value.name} is one tensor; only a node unpacks into its results")
        return [Proxy(self, name) for name in node.outputs]

    def result_of(self, value: Proxy, number: int) -> Proxy:
        results = self.results_of(value)
        if self.spec_of(value) is None and number >= len(results):  # a run will tell whether it has so many
            names = tuple(result_name(value.name, each) for each in range(number + 1))
            self._add(replace(self._nodes[value.name], outputs=names))
        elif not 0 <= number < len(results):
            raise InputError(f"{value.name} has {len(results)} result(s), and none numbered {number}")
        return Proxy(self, result_name(value.name, number))

    def spec_of(self, value: Proxy) -> TensorSpec | None:
        return self._shapes.specs.get(value.name)

    def store(self, value: Proxy, storage: str | None, packing: str | None, dtype: Any) -> None:
        entry = as_entry({"storage": storage, "packing": packing}, FormatEntry)
        layout = chosen_layout(entry.storage or self._choices.storage, entry.packing or self._choices.packing)
        chosen = self._draft.formats[self._name_of(value)] = Format(None if dtype is None else _dtype(dtype), layout)
        if chosen.dtype and value.name in self._shapes.specs:
            self._shapes.specs[value.name] = self._shapes.specs[value.name]._replace(dtype=chosen.dtype)

    # The result

    def output(self, *values: Proxy) -> None:
        """They are `output_0`, ... in order. With none marked, the outputs are the nodes that nothing reads."""
        for value in values:
            self._draft.output(Ref(self._name_of(value)), None)

    def built(self) -> Graph:
        """The graph so far. Building may go on."""
        draft, choices, nodes = self._draft, self._choices, tuple(self._nodes.values())
        states = tuple(self._states.values())
        ends = (Output(f"output_{number}", name) for number, name in enumerate(ends_of(nodes, states)))
        graph = Graph(tuple(draft.inputs), nodes, tuple(draft.outputs or ends), dict(draft.constants), states)
        layout = chosen_layout(choices.storage, choices.packing)
        return replace(
            graph,
            formats=dict.fromkeys(graph.values if layout else (), Format(layout=layout)) | draft.formats,
            dims=tuple(self._dims.values()),
            precision=PRECISIONS[choices.precision] if choices.precision else None,
        )

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        return save_graph(self.built(), path)

    def _node(self, kind: str, operands: Sequence[Any], given: Mapping[str, Any], name: str | None) -> Node:
        attributes = plain_attributes(kind, {key: self._attribute(kind, key, value) for key, value in given.items()})
        specs = (self.spec_of(each) for each in operands if isinstance(each, Proxy))
        if any(spec and spec.dtype is DType.FLOAT64 for spec in specs):  # a number keeps its digits beside those
            operands = [self.constant(each, dtype="float64") if isinstance(each, float) else each for each in operands]
        inputs = tuple(None if each is None else self._operand(each) for each in operands)
        if name is not None:
            check_free(name, self._draft.taken)
        return self._shapes.with_results(Node(name or self._draft.new_name(kind), kind, kind, inputs, (), attributes))

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A call that fails takes back the constants and sizes that it made of its arguments."""
        counts = [(held, len(held)) for held in (self._draft.constants, self._nodes)]
        try:
            yield
        except InputError:
            for held, count in counts:
                while len(held) > count:
                    self._draft.taken.discard(held.popitem()[0])
            raise

    def _given(self, name: str | None, stem: str, spec: TensorSpec) -> Proxy:
        if name is None:
            name = self._draft.new_name(stem)
        else:
            check_free(name, self._draft.taken)
            self._draft.taken.add(name)
        self._shapes.specs[name] = spec
        return Proxy(self, name)

    def _constant(self, weight: Weight, name: str | None) -> Proxy:
        value = self._given(name, "constant", weight.spec)
        self._draft.constant(weight, value.name)
        return value

    def _made(self, name: str | None, shape: Sequence[int], dtype: Any, **recipe: Any) -> Proxy:
        entry = as_entry(to_json({"shape": shape, **recipe}), TensorEntry)
        entry.dtype = None if _dtype(dtype) is DType.FLOAT32 else _dtype(dtype)
        return self._constant(made(entry), name)

    def _name_of(self, value: Proxy) -> str:
        if not isinstance(value, Proxy) or value.graph is not self:
            raise InputError(f"{value!r} is no value of this graph")
        if value.name in self._nodes and not self._nodes[value.name].outputs:
            raise InputError(f"{value.name} has no result")
        return value.name

    def _operand(self, operand: Any) -> str:
        if isinstance(operand, Proxy | Length):
            return self._name_of(self._size_of(operand.size) if isinstance(operand, Length) else operand)
        if not isinstance(operand, int | float | np.generic):
            return self.constant(operand).name
        number = operand.item() if isinstance(operand, np.generic) else operand
        name = number_name(number)
        return name if name in self._draft.constants else self._constant(number_weight(number), name).name

    def _attribute(self, kind: str, key: str, value: Any) -> Any:
        if isinstance(value, Proxy | Length):
            return Ref(self._operand(value), as_list=takes_list(kind, key) or None)
        if isinstance(value, list | tuple):
            return [Ref(self._operand(each)) if isinstance(each, Proxy | Length) else each for each in value]
        return _dtype(value) if key == "dtype" and value is not None else value

    def _size_of(self, wanted: Size) -> Proxy:
        """Computed from an input that has the dim."""
        for port in self._draft.inputs:
            for index, size in port.sizes.items():
                if size.dim == wanted.dim:
                    value = self.call("size", Proxy(self, port.name), dim=index)
                    steps = [("sub", size.offset, 0), ("div_floor", size.scale, 1)]
                    steps += [("mul", wanted.scale, 1), ("add", wanted.offset, 0)]
                    for kind, number, neutral in steps if size != wanted else ():
                        value = value if number == neutral else self.call(kind, value, number)
                    return value
        raise InputError(f"no input has the dim {wanted.dim} yet")

    def _add(self, node: Node) -> None:
        self._nodes[node.name] = node
        self._draft.taken.update((node.name, *node.outputs))


def _dtype(dtype: Any) -> DType:
    """As NumPy names types, except that Python's float is float32."""
    name = "float32" if dtype is float else dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return as_entry(str(name), DType)


def _array(data: ArrayLike, dtype: Any) -> Array:
    """A copy, so that the graph does not change with the caller's array."""
    array = np.array(data, order="C")
    check_shape("the array", array.shape)
    if dtype is not None and holds_numbers(array):
        return convert(array, _dtype(dtype), "the array")
    own = _dtype(DType.of(array))
    return convert(array, DType.FLOAT32 if own is DType.FLOAT64 else own, "the array")
