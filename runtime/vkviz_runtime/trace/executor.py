"""The executor's interface. All that crosses it is plain data, so it can cross to another process too."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from vkviz_runtime.tensor import Array, Tensor
from vkviz_runtime.trace.commands import Shader
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.trace import Resource, Trace

INTERPRETER = "interpreter"  # the name of the device that needs no driver


class DeviceInfo(NamedTuple):
    number: int
    name: str
    kind: str
    api_version: str
    driver: str
    subgroup_size: int
    limits: Limits


class Completion(NamedTuple):
    alarms: dict[str, int]  # each raised alarm's resource, and the offending value
    gpu_ms: list[float]  # for each command, if they were timed


class Counts(NamedTuple):
    live_objects: int
    resources_created: int
    memory_allocations: int
    pipelines_created: int
    bytes_uploaded: int
    recordings: int
    bytes_allocated: int


class Executor(Protocol):
    device: DeviceInfo
    devices: list[DeviceInfo]  # all that could have been chosen
    isolated: bool  # its crash does not end this process

    def load(self, trace: Trace, spirv: Mapping[Shader, bytes]) -> set[str]:
        """Make it the current trace. Resources are kept by name; returns those that were dropped.

        `spirv` is for those shaders that do not carry their own, and need be given only once.
        """

    def release(self, resources: Collection[str]) -> None:
        """Free these now. The current trace must not have them."""

    def write(self, contents: Mapping[str, Array], offset: int = 0) -> None:
        """Copy raw content, as `Layout.pack` gives it, to each resource from this byte on."""

    def run(self, start: int, stop: int, timed: bool = False) -> Completion:
        """Run a range of commands and wait for them. Host writes are left to the caller."""

    def read(self, regions: Mapping[str, Resource], offset: int = 0) -> dict[str, Array]:
        """The raw content of each resource from this byte on."""

    def read_tensors(self, held: Mapping[str, Sequence[Tensor]], offset: int = 0) -> dict[str, Array]:
        """By their names, the tensors that each resource holds. It saves a copy over unpacking what `read` gives."""

    def counts(self) -> Counts: ...

    def interrupt(self) -> None:
        """End another thread's call at the cost of the device, if that can be done."""

    def close(self) -> None: ...
