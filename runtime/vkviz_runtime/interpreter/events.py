"""What an observer is told of a running shader."""

from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from vkviz_runtime.interpreter.memory import Memory
from vkviz_runtime.spirv.values import Lanes, Scalar, Value

WORKGROUP, SUBGROUP = 2, 3  # scopes


class AccessKind(StrEnum):
    READ = "read"
    WRITE = "write"
    ATOMIC = "atomic"  # loads and stores too; the instruction has its scope and semantics


class Sink(StrEnum):
    STORE = "store"  # to a buffer or an image
    BRANCH = "branch"
    ADDRESS = "address"  # an index, a coordinate or a device address


class MemoryAccess(NamedTuple):
    """Of a buffer, an image or shared memory. A texel is accessed whole."""

    memory: Memory
    kind: AccessKind
    lanes: Lanes  # active, and inside the memory
    offset: Scalar  # int64 bytes into `memory.bytes`; in other lanes it may be anything that is inside
    leaves: list[tuple[int, np.dtype[Any]]]  # each scalar's distance from `offset`, and its type
    scalars: list[Value]  # for each leaf: what was loaded, or is about to be stored. An atomic has none.


class Stray(NamedTuple):
    """An index outside what it indexes. Unless it stays in a buffer's range, it loads zeros or stores nothing."""

    name: str  # of the variable
    lanes: Lanes
    index: Scalar
    length: Scalar | int
    unit: str = "element"  # or "byte", "address", or a texel's "x", "y" or "z"
    is_in_buffer: bool = False  # a bound one, which robust access covers


class BarrierScopes(NamedTuple):
    execution: int | None  # a memory barrier has none
    memory: int
    semantics: int
