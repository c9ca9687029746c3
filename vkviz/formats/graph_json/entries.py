"""The format, declared once. Reading, writing and the published schema all follow these classes."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from vkviz_runtime.limits import MAX_ELEMENTS, MAX_NODES, MAX_RANK, MAX_RESULTS
from vkviz_runtime.tensor import Block, DType, Packing, Storage
from vkviz_runtime.tensor.layout import Side

GRAPH_VERSION = 4
VERSION_KEY = "vkviz_graph"

PrecisionWord = Literal["fp32", "fp16"]
PRECISIONS: dict[PrecisionWord, DType] = {"fp32": DType.FLOAT32, "fp16": DType.FLOAT16}

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0, le=MAX_ELEMENTS)]
Whole = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Invocations = Annotated[int, Meta(ge=1, le=2**16)]


class Entry(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class OddFloat(Entry):
    """A number that JSON has no word for."""

    float: Literal["inf", "-inf", "nan"]


Number = bool | Whole | float | OddFloat


class RefEntry(Entry):
    """An attribute, or an item of one, that is the content of a value."""

    ref: Name
    list: bool | None = None


class BlockEntry(Entry):
    """The elements that are stored together. A side is [axis, length, step], and the fastest comes first."""

    sides: tuple[Side, ...]
    order: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.block()  # so that a mistake is named with its place

    def block(self) -> Block:
        return Block(self.sides, self.order)


class FormatEntry(Entry, kw_only=True):
    """How one value is stored, and what else the model's file said of it."""

    dtype: DType | None = None
    storage: Storage | None = None
    packing: Packing | None = None
    block: BlockEntry | None = None
    memory_object: str | None = None
    symbolic: bool = False
    static: bool = False
    aliases: tuple[str, ...] = ()


class ResultEntry(FormatEntry):
    """One result of a node. By default they are named `node`, `node:1`, and so on."""

    name: Name | None = None


class DimEntry(Entry):
    """A size that may differ between calls."""

    default: Natural
    min: Natural = 1
    max: Natural | None = None


class SizeEntry(Entry):
    """scale * dim + offset."""

    dim: Name
    scale: Annotated[int, Meta(ge=1, le=MAX_ELEMENTS)] = 1
    offset: Whole = 0


class RandomEntry(Entry):
    """Uniform in [low, high) if either is given, and otherwise normal."""

    seed: Seed = 0
    low: float | None = None
    high: float | None = None
    std: Annotated[float, Meta(ge=0)] | None = None


class RampEntry(Entry):
    """start + step * n, for each element's row-major number n."""

    start: float = 0
    step: float = 1


class TensorEntry(Entry, kw_only=True):
    """A tensor's content: one of data, fill, random, ramp, or a key in a file."""

    shape: Annotated[tuple[Count, ...], Meta(max_length=MAX_RANK)] | None = None
    dtype: DType | None = None
    data: Number | list[Any] | None = None
    fill: Number | None = None
    random: Seed | RandomEntry | None = None
    ramp: bool | RampEntry = False
    file: Name | None = None
    key: str | None = None


class _NamedTensorEntry(TensorEntry, kw_only=True):
    format: FormatEntry | None = None

    def content(self) -> TensorEntry:
        return TensorEntry(**{key: getattr(self, key) for key in TensorEntry.__struct_fields__})


class ConstantEntry(_NamedTensorEntry):
    """A weight."""

    name: Name


class StateEntry(_NamedTensorEntry):
    """A value that starts with this content and, after each whole call, takes that of `update`."""

    name: Name
    update: Name


class InputEntry(Entry):
    """What a caller gives."""

    name: Name
    shape: Annotated[tuple[Count | Name | SizeEntry, ...], Meta(max_length=MAX_RANK)]
    dtype: DType = DType.FLOAT32
    bounded: bool = False
    example: TensorEntry | None = None
    format: FormatEntry | None = None


class ShaderEntry(Entry):
    """A GLSL or SPIR-V file that runs in place of the node's own kernels."""

    path: Name
    values: dict[str, Number | str | tuple[Number | str, ...]] = {}
    global_size: Annotated[tuple[Count | str, ...], Meta(min_length=1, max_length=3)] | None = None


class NodeEntry(Entry, kw_only=True):
    """One operator call. `op` is null for one that vkviz cannot run."""

    name: Name | None = None
    op: str | None
    inputs: tuple[Name | Number | None, ...] = ()
    attributes: dict[str, Any] = {}
    regions: "tuple[RegionEntry, ...]" = ()
    results: (
        Annotated[int, Meta(ge=0, le=MAX_RESULTS)]
        | Annotated[tuple[ResultEntry, ...], Meta(max_length=MAX_RESULTS)]
        | None
    ) = None
    shader: Name | ShaderEntry | None = None
    local_sizes: tuple[tuple[Invocations, Invocations, Invocations] | None, ...] = ()
    spelled: str | None = None
    refusal: str = ""
    place: str = ""
    position: tuple[Whole, ...] = ()
    module: str = ""
    source_line: str = ""
    keeps_float32: bool = False


class RegionEntry(Entry, kw_only=True):
    """A branch, or a loop's body. Its nodes may read any value around it."""

    inputs: tuple[Name | ResultEntry, ...] = ()
    nodes: Annotated[tuple[NodeEntry, ...], Meta(max_length=MAX_NODES)] = ()
    outputs: tuple[Name, ...] = ()


class OutputEntry(Entry, kw_only=True):
    """What a caller gets."""

    name: Name | None = None
    value: Name
    dtype: DType | None = None


class GraphEntry(Entry, rename={"schema": "$schema"}):
    """A vkviz graph."""

    vkviz_graph: Annotated[int, Meta(ge=1, le=GRAPH_VERSION)]
    schema: str = ""
    note: str = ""
    method: str = ""
    precision: PrecisionWord | None = None
    storage: Storage | None = None
    packing: Packing | None = None
    tensors: Name | None = None
    dims: dict[str, Natural | DimEntry] = {}
    inputs: tuple[InputEntry, ...] = ()
    constants: tuple[ConstantEntry, ...] = ()
    states: tuple[StateEntry, ...] = ()
    nodes: Annotated[tuple[NodeEntry, ...], Meta(max_length=MAX_NODES)] = ()
    outputs: tuple[Name | OutputEntry, ...] | UnsetType = UNSET
