"""A model's inputs or outputs, and every name that each answers to."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from vkviz.debug.tensor_source.entries import PortRole
from vkviz.formats.signature import Stated, signature
from vkviz_runtime.errors import unknown_name
from vkviz_runtime.graph import Graph, Input
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, TensorSpec


class ModelPort(NamedTuple):
    name: str
    names: tuple[str, ...]  # the most telling first
    spec: TensorSpec | None  # None for an output that cannot be planned
    stated: Stated
    fits: Callable[[Array], bool]

    def __str__(self) -> str:
        return f"{self.names[0] if self.names else self.name}" + (f" ({self.spec})" if self.spec else "")


class Ports(NamedTuple):
    role: PortRole
    ports: list[ModelPort]
    known: frozenset[str]  # every name by which the model calls a tensor, of either role or of none

    def number_of(self, name: str) -> int:
        numbers = {f"{self.role}_{number}": number for number in range(len(self.ports))}
        numbers |= {each: number for number, port in enumerate(self.ports) for each in port.names}
        if name not in numbers:
            raise unknown_name(self.role, name, (port.name for port in self.ports))
        return numbers[name]


def input_ports(graph: Graph) -> Ports:
    stated, others = signature(graph).inputs, _other_names(graph)
    claimed = {each.name: port.name for each, port in zip(stated, graph.inputs, strict=True)}
    ports = [
        ModelPort(port.name, _names(port.name, port.name, own, others, claimed), port.spec, own, partial(_takes, port))
        for port, own in zip(graph.inputs, stated, strict=True)
    ]
    return Ports(PortRole.INPUT, _without_shared_keys(ports), _known(graph))


def output_ports(graph: Graph, plan: Plan) -> Ports:
    stated, others = signature(graph).outputs, _other_names(graph)
    claimed = {each.name: port.name for each, port in zip(stated, graph.outputs, strict=True)}
    ports = []
    for port, own in zip(graph.outputs, stated, strict=True):
        spec = plan.inference.specs.get(port.value)
        spec = spec and spec._replace(dtype=port.dtype or spec.dtype)
        ports.append(
            ModelPort(port.name, _names(port.name, port.value, own, others, claimed), spec, own, partial(_is, spec))
        )
    return Ports(PortRole.OUTPUT, _without_shared_keys(ports), _known(graph))


def _other_names(graph: Graph) -> dict[str, list[str]]:
    names = defaultdict(list)
    for alias, value in graph.aliases.items():
        names[value].append(alias)
    return names


def _names(
    name: str, value: str, own: Stated, others: Mapping[str, list[str]], claimed: Mapping[str, str]
) -> tuple[str, ...]:
    rest = (each for each in (name, *others.get(value, ()), value) if claimed.get(each, name) == name)
    return tuple(dict.fromkeys(filter(None, (own.name, *rest))))


def _without_shared_keys(ports: list[ModelPort]) -> list[ModelPort]:
    """Two dicts may have the same key, which then names neither tensor."""
    keys = [port.stated.name for port in ports]
    return [
        port._replace(names=tuple(each for each in port.names if each != key)) if keys.count(key) > 1 else port
        for port, key in zip(ports, keys, strict=True)
    ]


def _known(graph: Graph) -> frozenset[str]:
    stated = (each.name for role in signature(graph) for each in role)
    return frozenset((*graph.values, *graph.aliases, *graph.output_values, *stated))


def _takes(port: Input, array: Array) -> bool:
    if array.ndim != port.spec.rank or (array.dtype.kind == "f") != port.spec.dtype.is_float:
        return False
    sizes = enumerate(zip(array.shape, port.spec.shape, strict=True))
    return all(size <= stated if port.bounded else size == stated or dim in port.sizes for dim, (size, stated) in sizes)


def _is(spec: TensorSpec | None, array: Array) -> bool:
    return spec is None or (array.shape == spec.shape and (array.dtype.kind == "f") == spec.dtype.is_float)
