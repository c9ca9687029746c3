"""Every field of a .pte, as of `NEWEST_RELEASE`. A field's position is its id, and a union's order gives its tags."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vkviz.formats.pte.flatbuffer import F64, I8, I32, I64, U8, U32, U64, Flag, Span

NEWEST_RELEASE = "1.7.0"  # of ExecuTorch

NO_BYTES = Span()
UNSET_CHOICE = 255
SAME_AS_TYPE = 127

# Values that the program and a Vulkan delegate store alike.


@dataclass
class Nothing:
    pass


@dataclass
class Integer:
    value: I64 = 0


@dataclass
class Boolean:
    value: Flag = False


@dataclass
class Real:
    value: F64 = 0.0


@dataclass
class Text:
    value: str = ""


@dataclass
class Integers:
    value: tuple[I64, ...] = ()


@dataclass
class Reals:
    value: tuple[F64, ...] = ()


@dataclass
class Booleans:
    value: tuple[Flag, ...] = ()


@dataclass
class ValueList:
    indices: tuple[I32, ...] = ()


# The program.


@dataclass
class Allocation:
    arena: U32 = 0
    offset_low: U32 = 0
    offset_high: U32 = 0


@dataclass
class TensorExtras:
    state_pool: U64 = 0
    name: str = ""
    is_external: I8 = 0
    device_type: I8 = 0
    device_index: I8 = 0


@dataclass
class Tensor:
    scalar_type: I8 = 0
    storage_offset: I32 = 0
    sizes: tuple[I32, ...] = ()
    dim_order: tuple[U8, ...] = ()
    requires_grad: Flag = False
    data_index: U32 = 0
    allocation: Allocation | None = None
    layout: I8 = 0
    dynamism: I8 = 0
    extras: TensorExtras | None = None

    @property
    def address(self) -> tuple[int, int, int] | None:
        """Where the memory plan puts it, if it has any elements."""
        place = self.allocation
        return (place.arena, place.offset_high, place.offset_low) if place and 0 not in self.sizes else None


@dataclass
class IntegerList:
    indices: tuple[I64, ...] = ()


@dataclass
class OptionalValueList(ValueList):
    """-1 stands for None."""


@dataclass
class Value:
    content: (
        Nothing
        | Integer
        | Boolean
        | Real
        | Tensor
        | Text
        | IntegerList
        | Reals
        | Booleans
        | ValueList
        | OptionalValueList
        | None
    ) = None


@dataclass
class KernelCall:
    operator: I32 = 0
    args: tuple[I32, ...] = ()


@dataclass
class Scratch:
    allocation: Allocation | None = None
    size: U64 = 0


@dataclass
class DelegateCall:
    delegate: I32 = 0
    args: tuple[I32, ...] = ()
    scratch: tuple[Scratch, ...] | None = None


@dataclass
class Move:
    source: I32 = 0
    target: I32 = 0


@dataclass
class JumpIfFalse:
    condition: I32 = 0
    target: I32 = 0


@dataclass
class Free:
    value: I32 = 0


@dataclass
class Instruction:
    action: KernelCall | DelegateCall | Move | JumpIfFalse | Free | None = None


@dataclass
class Frame:
    file: str = ""
    line: I32 = 0
    function: str = ""
    text: str = ""


@dataclass
class StackTrace:
    frames: tuple[Frame, ...] = ()


@dataclass
class Chain:
    inputs: tuple[I32, ...] = ()
    outputs: tuple[I32, ...] = ()
    instructions: tuple[Instruction, ...] = ()
    stack_traces: tuple[StackTrace, ...] = ()


@dataclass
class OperatorName:
    name: str = ""
    overload: str = ""


@dataclass
class BlobPlace:
    in_segment: I8 = 0
    index: U32 = 0


@dataclass
class CompileOption:
    key: str = ""
    value: Span = NO_BYTES


@dataclass
class Delegate:
    backend: str = ""
    blob: BlobPlace = field(default_factory=BlobPlace)
    options: tuple[CompileOption, ...] = ()


@dataclass
class Containers:
    inputs: str = ""
    outputs: str = ""


@dataclass
class ArenaDevice:
    arena: I32 = 0
    device_type: I8 = 0
    device_index: I8 = 0


@dataclass
class Method:
    name: str = ""
    containers: Containers | None = None
    values: tuple[Value, ...] = ()
    inputs: tuple[I32, ...] = ()
    outputs: tuple[I32, ...] = ()
    chains: tuple[Chain, ...] = ()
    operators: tuple[OperatorName, ...] = ()
    delegates: tuple[Delegate, ...] = ()
    arena_sizes: tuple[I64, ...] = ()
    arena_devices: tuple[ArenaDevice, ...] = ()


@dataclass
class InlineData:
    data: Span = NO_BYTES


@dataclass
class Segment:
    offset: U64 = 0
    size: U64 = 0


@dataclass
class Pool:
    segment: U32 = 0
    offsets: tuple[U64, ...] = ()


@dataclass
class StoredTensor:
    scalar_type: I8 = 0
    sizes: tuple[I32, ...] = ()
    dim_order: tuple[U8, ...] = ()


@dataclass
class NamedData:
    key: str = ""
    segment: U32 = 0
    tensor: StoredTensor | None = None  # in a .ptd only


@dataclass
class Program:
    version: U32 = 0
    methods: tuple[Method, ...] = ()
    inline_constants: tuple[InlineData, ...] = ()
    inline_blobs: tuple[InlineData, ...] = ()
    segments: tuple[Segment, ...] = ()
    constant_pool: Pool | None = None
    state_pools: tuple[Pool, ...] = ()
    named_data: tuple[NamedData, ...] = ()


# A Vulkan delegate's blob.


@dataclass
class VulkanCall:
    node_id: U32 = 0
    operator: str = ""
    args: tuple[I32, ...] = ()


@dataclass
class VulkanTensor:
    data_type: I8 = 0
    dims: tuple[U32, ...] = ()
    constant: I32 = 0
    memory_object: I32 = 0
    storage: U8 = UNSET_CHOICE
    packing: U8 = UNSET_CHOICE
    staging_type: I8 = SAME_AS_TYPE


@dataclass
class SymbolicInteger:
    value: I32 = 0


@dataclass
class VulkanValue:
    content: (
        Nothing
        | Integer
        | Real
        | Boolean
        | VulkanTensor
        | Integers
        | Reals
        | Booleans
        | ValueList
        | Text
        | SymbolicInteger
        | None
    ) = None


@dataclass
class VulkanBytes:
    offset: U64 = 0
    size: U64 = 0
    key: str = ""


@dataclass
class VulkanGraph:
    version: str = ""
    calls: tuple[VulkanCall, ...] = ()
    values: tuple[VulkanValue, ...] = ()
    inputs: tuple[U32, ...] = ()
    outputs: tuple[U32, ...] = ()
    constants: tuple[VulkanBytes, ...] = ()
    shaders: tuple[VulkanBytes, ...] = ()
    storage_override: U8 = UNSET_CHOICE
    packing_override: U8 = UNSET_CHOICE


# A .ptd: weights kept beside a program.


@dataclass
class DataFile:
    version: U32 = 0
    segments: tuple[Segment, ...] = ()
    named_data: tuple[NamedData, ...] = ()


# A .bpte: a program with test cases.


@dataclass
class BundledTensor:
    scalar_type: I8 = 0
    sizes: tuple[I32, ...] = ()
    data: Span = NO_BYTES
    dim_order: tuple[U8, ...] = ()


@dataclass
class BundledValue:
    content: BundledTensor | Integer | Boolean | Real | None = None


@dataclass
class BundledCase:
    inputs: tuple[BundledValue, ...] = ()
    expected: tuple[BundledValue, ...] = ()


@dataclass
class BundledSuite:
    method: str = ""
    cases: tuple[BundledCase, ...] = ()


@dataclass
class Bundle:
    version: U32 = 0
    suites: tuple[BundledSuite, ...] = ()
    program: Span = NO_BYTES


Values = Sequence[Value] | Sequence[VulkanValue]


def unlisted(values: Values, index: int) -> tuple[int, ...]:
    """A list's items, or the value itself."""
    content = values[index].content
    return content.indices if isinstance(content, ValueList | IntegerList) else (index,)


def contents(values: Values, indices: Sequence[int]) -> list[object]:
    """What these values hold, with each list's items in its place."""
    return [values[item].content for index in indices for item in unlisted(values, index) if item >= 0]
