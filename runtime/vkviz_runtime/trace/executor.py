"""The executor's interface. All that crosses it is plain data, so it can cross to another process too."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from vkviz_runtime.tensor import Array, Tensor
from vkviz_runtime.trace.commands import Program, Resource
from vkviz_runtime.trace.limits import Limits


class DeviceInfo(NamedTuple):
    number: int
    name: str
    kind: str
    api_version: str
    driver: str
    subgroup_size: int
    limits: Limits


class Outcome(NamedTuple):
    alarms: dict[str, int]  # each raised alarm's resource, and the offending value
    gpu_ms: list[float]  # for each dispatch, if they were timed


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

    def load(self, program: Program) -> set[str]:
        """Make it the current program. Resources are kept by name; returns those that were dropped."""

    def write(self, contents: Mapping[str, Array]) -> None:
        """Copy raw content, as `Layout.pack` gives it, to the start of each resource."""

    def run(self, start: int, stop: int, timed: bool = False) -> Outcome:
        """Run a range of dispatches and wait for them."""

    def read(self, regions: Mapping[str, Resource]) -> dict[str, Array]:
        """The raw content at the start of each resource."""

    def read_tensors(self, held: Mapping[str, Sequence[Tensor]]) -> dict[str, Array]:
        """By their names, the tensors that each resource holds. It saves a copy over unpacking what `read` gives."""

    def counts(self) -> Counts: ...

    def interrupt(self) -> None:
        """End another thread's call at the cost of the device, if that can be done."""

    def close(self) -> None: ...
