"""The resources that programs name, kept from one program to the next, and copies to and from them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import accumulate

import numpy as np

from vkviz_runtime.gpu import memory
from vkviz_runtime.gpu.device import Device
from vkviz_runtime.gpu.storage import BUFFER_GRANULE, Buffer, Image, make_usable
from vkviz_runtime.graph import Array, Storage
from vkviz_runtime.graph.types import ceil_div
from vkviz_runtime.kernel.program import Resource, Role

_KEPT_STAGING_BYTES = 64 * 2**20
_SPARE_BYTES = 256 * 2**20  # of resources that only other programs use


class Resources:
    def __init__(self, device: Device, allocator: memory.Allocator, cleanup: ExitStack) -> None:
        self._device = device
        self._allocator = allocator
        self._described: dict[str, Resource] = {}
        self._staging: Buffer | None = None
        self.objects: dict[str, Buffer | Image] = {}
        self.created = 0
        self.bytes_uploaded = 0
        cleanup.callback(self._close)

    def outgrown(self, wanted: Mapping[str, Resource]) -> set[str]:
        """The existing resources that must go before `provide`."""
        held = self._described
        too_small = {name for name, need in wanted.items() if name in held and not held[name].holds(need)}
        spare = held.keys() - wanted.keys()
        return too_small | (spare if sum(held[name].nbytes for name in spare) > _SPARE_BYTES else set())

    def release(self, names: set[str]) -> None:
        for name in names:
            del self._described[name]
            self.objects.pop(name).close()

    def provide(self, wanted: Mapping[str, Resource]) -> None:
        """Create those that are missing."""
        missing = [name for name in wanted if name not in self._described]
        images = []
        try:
            for name in missing:
                made = self.objects[name] = self._create(name, wanted[name])
                self._described[name] = wanted[name]
                self.created += 1
                if isinstance(made, Image):
                    images.append(made)
        finally:
            make_usable(self._device, images)

    def mapped(self, name: str, region: Resource) -> Array | None:
        """A view of the resource, if the host can see it."""
        memory_bytes = self.objects[name].mapped
        return None if memory_bytes is None else _view(memory_bytes, 0, region)

    def write(self, contents: Mapping[str, Array]) -> None:
        regions = {}
        for name, content in contents.items():
            extents = (len(content), 1, 1) if content.ndim == 1 else content.shape[2::-1]
            region = self._described[name]._replace(extents=extents)
            if (view := self.mapped(name, region)) is not None:
                view[...] = content
            elif content.size:
                regions[name] = region
        if regions:
            with self._staged(regions) as (staging, offsets):
                for name, region in regions.items():
                    _view(staging.mapped, offsets[name], region)[...] = contents[name]
                    self.bytes_uploaded += region.nbytes
                self._copy(staging, offsets, regions, upload=True)

    def read(self, regions: Mapping[str, Resource]) -> dict[str, Array]:
        contents, remote = {}, {}
        for name, region in regions.items():
            if (view := self.mapped(name, region)) is not None:
                contents[name] = view.copy()
            elif region.nbytes:
                remote[name] = region
            else:
                contents[name] = np.empty(region.raw_shape, region.dtype)
        if remote:
            with self._staged(remote) as (staging, offsets):
                self._copy(staging, offsets, remote, upload=False)
                contents.update((name, _view(staging.mapped, offsets[name], remote[name]).copy()) for name in remote)
        return contents

    def _create(self, name: str, resource: Resource) -> Buffer | Image:
        if resource.storage is not Storage.BUFFER:
            return Image(self._device, self._allocator, name, resource)
        use = memory.DEVICE_ONLY if resource.role is Role.DEVICE else memory.HOST
        buffer = Buffer(self._device, self._allocator, name, resource.nbytes, use)
        if resource.role is Role.ALARM:
            _view(buffer.mapped, 0, resource).fill(0)
        return buffer

    @contextmanager
    def _staged(self, regions: Mapping[str, Resource]) -> Iterator[tuple[Buffer, dict[str, int]]]:
        """A host buffer with room for all the regions, and the offset of each."""
        sizes = (ceil_div(region.nbytes, BUFFER_GRANULE) * BUFFER_GRANULE for region in regions.values())
        *offsets, total = accumulate(sizes, initial=0)
        if self._staging is None or self._staging.size < total:
            self._drop_staging()
            size = max(total, min(max(2 * total, 2**20), _KEPT_STAGING_BYTES))
            self._staging = Buffer(self._device, self._allocator, "staging", size, memory.HOST)
        yield self._staging, dict(zip(regions, offsets, strict=True))
        if total > _KEPT_STAGING_BYTES:
            self._drop_staging()

    def _copy(self, staging: Buffer, offsets: dict[str, int], regions: dict[str, Resource], *, upload: bool) -> None:
        with self._device.immediately() as commands:
            for name, region in regions.items():
                self.objects[name].record_copy(commands, staging, offsets[name], region, upload=upload)

    def _drop_staging(self) -> None:
        if self._staging is not None:
            self._staging.close()
            self._staging = None

    def _close(self) -> None:
        self._drop_staging()
        self.release(set(self.objects))


def _view(memory_bytes: Array | None, offset: int, region: Resource) -> Array:
    return np.ndarray(region.raw_shape, region.dtype, memory_bytes, offset)
