"""The parts of a .pt2's JSON that vkviz reads."""

from typing import Any

from msgspec import Struct, field

Tagged = dict[str, Any]  # one key, which says what the value is


class TensorMeta(Struct):
    dtype: int
    sizes: list[Tagged]
    strides: list[Tagged]
    storage_offset: Tagged


class Argument(Struct):
    name: str
    arg: Tagged
    kind: int = 1  # 1 by position, 2 by name


class Node(Struct):
    target: str
    inputs: list[Argument]
    outputs: list[Tagged]
    metadata: dict[str, str] = field(default_factory=dict)
    name: str | None = None


class Body(Struct):
    inputs: list[Tagged]
    outputs: list[Tagged]
    nodes: list[Node]
    tensor_values: dict[str, TensorMeta]
    sym_int_values: dict[str, Tagged] = field(default_factory=dict)
    sym_bool_values: dict[str, Tagged] = field(default_factory=dict)
    sym_float_values: dict[str, Tagged] = field(default_factory=dict)


class Signature(Struct):
    input_specs: list[dict[str, Tagged]]
    output_specs: list[dict[str, Tagged]]


class Module(Struct):
    graph: Body
    signature: Signature


class Range(Struct):
    min_val: int | None = None
    max_val: int | None = None


class Version(Struct):
    major: int = 0


class Program(Struct):
    graph_module: Module
    schema_version: Version = field(default_factory=Version)
    range_constraints: dict[str, Range] = field(default_factory=dict)


class Stored(Struct):
    path_name: str
    use_pickle: bool = False
    tensor_meta: TensorMeta | None = None


class StoredTensors(Struct):
    config: dict[str, Stored]


def untag(tagged: Tagged) -> tuple[str, Any]:
    ((tag, content),) = tagged.items()
    return tag, content
