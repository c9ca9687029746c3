"""The executor's input: resources and dispatches, as plain data that knows no graph."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import count
from typing import NamedTuple

from vkviz_runtime.kernel.grid import Grid
from vkviz_runtime.tensor import LANES, DType, Extents, Layout, Shape, Storage, Tensor
from vkviz_runtime.tensor.tensor import Index

Parameter = int | float | Index


class Role(StrEnum):
    DEVICE = "device"
    UPLOAD = "upload"  # the host writes it, shaders read it
    DOWNLOAD = "download"  # shaders write it, the host reads it
    ALARM = "alarm"  # a shader sets element 0 to report bad data, and element 1 to the offending value


class Resource(NamedTuple):
    storage: Storage
    dtype: DType
    extents: Extents  # texels; for a buffer (elements, 1, 1)
    role: Role = Role.DEVICE

    @classmethod
    def holding(cls, tensor: Tensor, role: Role = Role.DEVICE) -> "Resource":
        """The part of a resource that a tensor uses."""
        return _holding(tensor.shape, tensor.layout, tensor.stored, role)

    @property
    def raw_shape(self) -> tuple[int, ...]:
        return self.extents[:1] if self.storage is Storage.BUFFER else (*reversed(self.extents), LANES)

    @property
    def nbytes(self) -> int:
        return math.prod(self.raw_shape) * self.dtype.itemsize

    @property
    def kind(self) -> tuple[Storage, DType, Role]:
        return self.storage, self.dtype, self.role

    def holds(self, other: "Resource") -> bool:
        return self == other or (self.kind == other.kind and all(map(int.__ge__, self.extents, other.extents)))

    def grown_for(self, other: "Resource") -> "Resource":
        x, y, z = map(max, self.extents, other.extents)
        return Resource(self.storage, self.dtype, (x, y, z), self.role)


@lru_cache(maxsize=4096)
def _holding(shape: Shape, layout: Layout, stored: DType, role: Role) -> Resource:
    return Resource(
        layout.storage, stored, layout.extents(shape) if layout.is_texture else (math.prod(shape), 1, 1), role
    )


class Binding(NamedTuple):
    name: str  # in the shader
    resource: str
    writes: bool
    tensor: str  # whose content the resource holds for this dispatch
    number: int  # in set 0
    is_sampled: bool = False
    part: tuple[int, int] | None = None  # of a buffer: its first byte, and how many


class Shader(NamedTuple):
    name: str
    source: str
    spirv: bytes | None = None  # a user's shader comes compiled
    entry_point: str = "main"
    first_own_line: int = 0  # what comes before it is generated
    shared_bytes: int = 0  # known for a user's shader only

    @property
    def file_name(self) -> str:
        return self.name if self.spirv else f"{self.name}.glsl"


class Arguments(NamedTuple):
    """A dispatch's constants and parameters, as the driver takes them."""

    uniforms: Mapping[int, bytes]  # by binding
    push: bytes = b""
    specialisation: Mapping[int, bytes] | None = None  # by id; by default the local size and the constants, in order


class Phase(StrEnum):
    """In running order."""

    LOAD = "load"  # fed only by constants: runs once
    RECALL = "recall"  # starts a call from the state that the last one left
    INPUT = "input"
    COMPUTE = "compute"
    OUTPUT = "output"
    COMMIT = "commit"  # keeps the new state


@dataclass(frozen=True, slots=True, eq=False)
class Dispatch:
    node: str
    op: str
    phase: Phase
    bindings: tuple[Binding, ...]
    shader: Shader
    constants: Mapping[str, int]  # specialisation constants
    parameters: Mapping[str, Parameter]
    arguments: Arguments
    global_size: Extents
    local_size: Extents
    group_ranges: tuple[tuple[Extents, Extents], ...] | None = None  # to run only these: each a first group and counts

    @property
    def work(self) -> object:
        """All that decides what it does."""
        return self.shader, self.bindings, self.constants, self.arguments, self.global_size, self.local_size

    @property
    def is_users(self) -> bool:
        return self.shader.spirv is not None

    @property
    def groups(self) -> Extents:
        return Grid(self.global_size, self.local_size).groups


@dataclass(frozen=True, eq=False)
class Program:
    resources: Mapping[str, Resource]
    dispatches: tuple[Dispatch, ...]
    identity: int = field(default_factory=count().__next__)  # survives the trip to another process

    def users_within(self, start: int, stop: int) -> list[int]:
        """The dispatches of that range that run a user's shader."""
        users = self.users_dispatches
        return users[bisect_left(users, start) : bisect_left(users, stop)]

    @cached_property
    def users_dispatches(self) -> list[int]:
        return [index for index, each in enumerate(self.dispatches) if each.is_users]
