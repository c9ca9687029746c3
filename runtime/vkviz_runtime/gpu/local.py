"""The executor that calls Vulkan in this process."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from vkviz_runtime.errors import OutOfMemoryError
from vkviz_runtime.gpu.api import translated_errors
from vkviz_runtime.gpu.bound_trace import BoundTrace
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.instance import choose, shared_instance
from vkviz_runtime.gpu.memory import Allocator
from vkviz_runtime.gpu.pipelines import Pipelines
from vkviz_runtime.gpu.resources import Resources
from vkviz_runtime.host import collector_paused
from vkviz_runtime.tensor import Array, Tensor
from vkviz_runtime.trace.commands import Program, Resource
from vkviz_runtime.trace.executor import Counts, Outcome

_KEPT_PROGRAMS = 64
_SPARE_BYTES = 256 * 2**20  # of resources that only other programs use


class LocalExecutor:
    def __init__(self, device: str | int | None = None, guarded: bool = False) -> None:
        """With `guarded`, an access outside a resource is harmless."""
        self._programs: dict[int, BoundTrace] = {}  # by identity; the current one is last
        self._recordings_closed = 0
        with translated_errors, ExitStack() as cleanup:
            self._instance = shared_instance()
            found = self._instance.devices()
            self._device = Device(self._instance, choose(found, device), guarded, cleanup)
            self._allocator = Allocator(self._device, cleanup)
            self._pipelines = Pipelines(self._device, cleanup)
            self._resources = Resources(self._device, self._allocator, self._pipelines, cleanup)
            cleanup.callback(lambda: self._forget(list(self._programs)))
            self._cleanup = cleanup.pop_all()
        self.device = self._device.physical.info
        self.devices = [each.info for each in found]
        self._released: set[str] = set()  # and not yet reported, which outlasts a load that fails

    @collector_paused()
    def load(self, program: Program) -> set[str]:
        bound = self._programs.pop(program.identity, None)
        if bound is None:
            with suppress(OutOfMemoryError):
                bound = self._bind(program, _SPARE_BYTES)
        if bound is None:  # try again without all that other programs have left
            self._forget(list(self._programs))
            bound = self._bind(program, 0)
        self._programs[program.identity] = bound
        gone, self._released = self._released, set()
        return gone

    @translated_errors
    def write(self, contents: Mapping[str, Array]) -> None:
        self._resources.write(contents)

    @translated_errors
    def run(self, start: int, stop: int, timed: bool = False) -> Outcome:
        bound = next(reversed(self._programs.values()))
        gpu_ms = bound.run(start, stop, timed) if start < stop else []
        alarms = {}
        for name, resource in bound.alarms.items():
            alarm = self._resources.mapped(name, resource)
            if alarm is not None and alarm[0]:
                alarms[name] = int(alarm[1])
                alarm.fill(0)
        return Outcome(alarms, gpu_ms)

    @translated_errors
    def read(self, regions: Mapping[str, Resource]) -> dict[str, Array]:
        return self._resources.read(regions, lambda _, view: view.copy())

    @translated_errors
    def read_tensors(self, held: Mapping[str, Sequence[Tensor]]) -> dict[str, Array]:
        regions = {name: Resource.holding(tensors[0]) for name, tensors in held.items()}
        read = self._resources.read(regions, lambda name, view: {each.name: each.unpacked(view) for each in held[name]})
        return {name: array for arrays in read.values() for name, array in arrays.items()}

    def counts(self) -> Counts:
        return Counts(
            self._device.live_objects,
            self._resources.created,
            self._allocator.allocations,
            len(self._pipelines),
            self._resources.bytes_uploaded,
            self._recordings_closed + sum(bound.recordings_made for bound in self._programs.values()),
            self._allocator.nbytes,
        )

    def interrupt(self) -> None:
        """Vulkan cannot take back work that was submitted."""

    def close(self) -> None:
        self._cleanup.close()
        self._instance.raise_messages()

    @translated_errors
    def _bind(self, program: Program, spare_bytes: int) -> BoundTrace:
        resources = self._resources
        outgrown = resources.outgrown(program.resources, spare_bytes)
        users = [key for key, each in self._programs.items() if not outgrown.isdisjoint(each.program.resources)]
        self._forget(users or list(self._programs)[:-_KEPT_PROGRAMS])
        resources.release(outgrown)
        self._released |= outgrown
        resources.provide(program.resources)
        pipelines = self._pipelines.for_dispatches(program.dispatches, resources.objects)
        return BoundTrace(self._device, self._allocator, program, pipelines, resources.objects)

    def _forget(self, identities: list[int]) -> None:
        for identity in identities:
            bound = self._programs.pop(identity)
            self._recordings_closed += bound.recordings_made
            bound.close()
