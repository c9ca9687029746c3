"""Put a wrong tensor into words."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from vkviz.wording import counted, number
from vkviz_runtime.graph import Node
from vkviz_runtime.ops import REGISTRY, Operator
from vkviz_runtime.ops.elementwise import Elementwise
from vkviz_runtime.tensor import Array


def count_of(chosen: Array) -> str:
    return f"{int(chosen.sum()):,} of {counted(chosen.size, 'element')}"


def first_of(chosen: Array) -> tuple[int, ...]:
    return tuple(int(each) for each in np.unravel_index(chosen.argmax(), chosen.shape))


def spelled(value: Array | float) -> str:
    return number(int(value) if np.asarray(value).dtype.kind in "iu" else float(value), 6)


def from_which_inputs(node: Node, inputs: Sequence[Array | None], chosen: Array) -> str:
    """What the inputs hold where the result is `chosen`; for inputs of another shape, what they hold at all."""
    said: list[str] = []
    for name, array in zip(node.inputs, inputs, strict=True):
        if array is None or not array.size or (not array.ndim and said):
            continue
        if array.shape != chosen.shape and not _broadcasts(node, array, chosen):
            said.append(f"{name} holds {_span(array)}")
            continue
        aligned = np.broadcast_to(array, chosen.shape)
        there, elsewhere = aligned[chosen], aligned[~chosen]
        bound = ""
        if elsewhere.size and there.max() < elsewhere.min():
            bound = ", lower than anywhere else"
        elif elsewhere.size and there.min() > elsewhere.max():
            bound = ", higher than anywhere else"
        said.append(f"{name} is {_span(there)} there{bound}")
    return f" The input {'; '.join(said[:3])}." if said else ""


def _broadcasts(node: Node, array: Array, result: Array) -> bool:
    return issubclass(REGISTRY[str(node.kind)], Elementwise) and array.ndim <= result.ndim


def _span(array: Array) -> str:
    if np.isnan(array).all():
        return "NaN"
    low, high = np.nanmin(array), np.nanmax(array)
    return spelled(low) if low == high else f"{spelled(low)} to {spelled(high)}"


def spelled_attributes(operator: Operator) -> str:
    defaults = _defaults(operator)
    given = [
        f"{name} = {spelled(value) if isinstance(value, float) else value}"
        for name, value in operator.attributes.items()
        if value != defaults.get(name) and not (isinstance(value, tuple) and (*set(value),) == defaults.get(name))
    ]
    return f" Its attributes: {', '.join(given)}." if given else ""


def lookalikes(operator: Operator) -> Iterator[tuple[Operator, str]]:
    """Operators that a shader might compute by mistake, each with the sentence that says so."""
    for kind, other in REGISTRY.items():
        if operator.family and other.family == operator.family and kind != operator.kind:
            yield other(**operator.attributes), f"It computes {kind} where the node asks for {operator.kind}."
    for name, default in _defaults(operator).items():
        if operator.attributes[name] != default:
            said = f"It ignores {name} = {operator.attributes[name]}: the result is right for {default}."
            yield type(operator)(**operator.attributes | {name: default}), said


def _defaults(operator: Operator) -> dict[str, object]:
    fields = dataclasses.fields(operator)  # type: ignore[arg-type]
    return {each.name: each.default for each in fields if each.default is not dataclasses.MISSING}
