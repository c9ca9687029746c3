"""Constants that are made in a form: a first guess at one, and the fields that change it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from vkviz.debug.shapes import parse_sizes
from vkviz.drawing.ports import Port
from vkviz.formats.building.shapes import Shapes
from vkviz.formats.graph_json import contents
from vkviz.formats.graph_json.attributes import from_json, to_json
from vkviz.formats.graph_json.entries import TensorEntry
from vkviz.formats.graph_json.text import as_entry
from vkviz.formats.tensor_files import read_tensors
from vkviz.gui.builder import spelling
from vkviz.gui.builder.form import Field
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Node, Weight
from vkviz_runtime.names import Derived
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.tensor import DType, Shape, TensorSpec

RECIPES: dict[str, Any] = {"random": {}, "ramp": {}, "fill": 1}  # each as it starts
_SETTINGS = {"random": {"seed": "0", "std": "1", "low": "", "high": ""}, "ramp": {"start": "0", "step": "1"}}
_TIPS = {"std": "Of normal numbers.", "low": "With low or high, the numbers are uniform."}
_NEW = Derived("", "new")  # no value of the graph has this name
_CHANNELS = 8  # of a convolution's result

Keep = Callable[[Weight], object]


def made(spec: TensorSpec, recipe: Mapping[str, Any]) -> Weight:
    dtype = None if spec.dtype is DType.FLOAT32 and "data" not in recipe else spec.dtype
    weight = contents.made(as_entry(to_json({"shape": spec.shape, "dtype": dtype, **recipe}), TensorEntry))
    if not spec.dtype.is_float:
        weight.read()  # a number that does not fit is refused now, and not in the run
    return weight


def from_file(path: Path, key: str | None = None) -> Weight:
    """By default its first tensor."""
    arrays = read_tensors(path).arrays
    entry = TensorEntry(file=path.name, key=key or next(iter(arrays), ""))
    weight = contents.from_file(entry, arrays, path.name)
    return contents.Described(weight.spec, weight.read, entry, path.absolute())


def fitting_spec(graph: Graph, specs: Mapping[str, TensorSpec], port: Port) -> TensorSpec:
    """That of the constant which is there, or else the first likely one that the node accepts."""
    node = graph.nodes_by_name[port.box]
    if (old := graph.constants.get(port.value or "")) and old.spec.rank:
        return old.spec
    known = [specs[name] for name in node.reads if name in specs and name != port.value]
    shapes = _likely_shapes([each.shape for each in known if each.rank], _is_matrix_in_examples(node, port))
    likely = [TensorSpec(shape, dtype) for dtype in (DType.FLOAT32, DType.INT64) for shape in shapes]
    inputs = [*node.inputs, *[None] * (port.number + 1 - len(node.inputs))]
    inputs[port.number] = _NEW
    for spec in likely:
        trial = Shapes(graph.constants, {})
        trial.specs = {**specs, _NEW: spec}
        with suppress(InputError):
            trial.with_results(replace(node, inputs=tuple(inputs), outputs=()))
            return spec
    return likely[0]


def _is_matrix_in_examples(node: Node, port: Port) -> bool:
    examples = REGISTRY[node.kind].cases if node.kind else ()
    operands = [each.operands[port.number] for each in examples if port.number < len(each.operands)]
    return port.name != "bias" and any(each and len(each.shape) == 2 for each in operands)


def _likely_shapes(others: list[Shape], is_matrix: bool) -> list[Shape]:
    first = others[0] if others else (_CHANNELS,)
    kernels = [(_CHANNELS, first[1], *[3] * (len(first) - 2))] if len(first) > 2 else []
    vectors = [(size,) for shape in others or [first] for size in reversed(shape)]
    squares = [(first[-1], first[-1])] if is_matrix else []
    return [*squares, *vectors, *kernels, first, ()]


def fields(key: str, weight: Weight, keep: Keep) -> Iterator[Field]:
    spec, entry = weight.spec, weight.entry if isinstance(weight, contents.Described) else None
    written = msgspec.to_builtins(entry) if entry else {}
    source = next((each for each in (*RECIPES, "data") if each in written), None)

    def field(label: str, value: str, write: Callable[[str], Weight], **more: Any) -> Field:
        return Field(f"{key}.{label}", label, value, lambda text: keep(write(text)), is_inner=True, **more)

    if isinstance(weight, contents.Described) and weight.file:
        yield Field(f"{key}.file", "", f"{spec} from {weight.file.name}", is_inner=True)
        with suppress(InputError):
            if len(keys := list(read_tensors(weight.file).arrays)) > 1:
                yield field("tensor", weight.entry.key or "", partial(from_file, weight.file), choices=keys)
        return
    if source is None:
        yield Field(f"{key}.stored", "", str(spec), is_inner=True)
        return
    recipe = {source: written[source]}
    if source == "data":
        yield field("data", spelling.spelled(from_json(written["data"])), partial(_from_numbers, spec.dtype))
    else:
        shape = ", ".join(map(str, spec.shape))
        yield field("content", source, lambda text: made(spec, {text: RECIPES[text]}), choices=list(RECIPES))
        yield field("shape", shape, lambda text: made(spec._replace(shape=parse_sizes(text)), recipe), hint="scalar")
    yield field(
        "dtype",
        str(spec.dtype),
        lambda text: made(spec._replace(dtype=DType(text)), recipe),
        choices=list(DType),
    )
    if source == "fill":
        yield field(
            "fill", spelling.spelled(from_json(written["fill"])), lambda text: made(spec, {"fill": _number(text)})
        )
    stated = recipe[source]
    settings = stated if isinstance(stated, dict) else {"seed": stated} if source == "random" else {}

    def with_setting(name: str, text: str) -> Weight:
        others = {each: value for each, value in settings.items() if each != name}
        return made(spec, {source: others | ({name: _number(text)} if text else {})})

    for name, default in _SETTINGS.get(source, {}).items():
        value = f"{settings[name]:.15g}" if name in settings else ""
        yield field(name, value, partial(with_setting, name), hint=default, tip=_TIPS.get(name, ""))


def _number(text: str) -> float:
    if (found := spelling.number(text)) is None:
        raise InputError(f"it takes a number, unlike {text!r}")
    return found


def from_list(text: str) -> Weight:
    return _from_numbers(None, text)


def _from_numbers(dtype: DType | None, text: str) -> Weight:
    typed = spelling.items(text)
    return contents.made(TensorEntry(dtype=dtype, data=to_json(typed[0] if len(typed) == 1 else typed)))
