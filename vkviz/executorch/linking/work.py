"""A capture as dataflow between the program's own buffers and images, each of which holds one tensor."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vkviz.formats.gfxr.capture import Capture
from vkviz_runtime.tensor import Array, DType, Layout, Shape, Storage, Tensor
from vkviz_runtime.trace.commands import Access, Binding, HostWrite
from vkviz_runtime.trace.descriptors import DescriptorType
from vkviz_runtime.trace.trace import Resource
from vkviz_runtime.trace.views import Basis, View

NO_COMMAND = -1
_BUFFER_SLACK = 64  # bytes that a runtime may add to a buffer, so that shaders can load whole vectors

ObjectKey = tuple[int, str, int]  # a handle, and where it lies


class Held(NamedTuple):
    """What a buffer or an image holds after one write. Objects that share memory stay apart."""

    handle: int
    resource: str
    offset: int
    region: Resource
    writer: int  # the command
    value: str  # the trace's own name for it, if it has one
    ready: int  # the positions between which it is there
    lasts: int
    layout: Layout | None = None  # that it is taken to have, where the file leaves that to the runtime

    @property
    def object(self) -> ObjectKey:
        return self.handle, self.resource, self.offset

    @property
    def version(self) -> tuple[ObjectKey, int]:
        return self.object, self.writer

    @property
    def binding(self) -> Binding:
        return Binding(self.resource, Access.READ, offset=self.offset, size=self.region.nbytes)

    @property
    def is_buffer(self) -> bool:
        return self.region.storage is Storage.BUFFER

    def fits(self, tensor: Tensor) -> bool:
        """Whether it was made for a tensor of this type, layout and largest shape."""
        layout, region = tensor.layout, self.region
        if self.is_buffer:
            spare = region.nbytes - tensor.stored.bytes_for(layout.stored_count(tensor.shape))
            return not layout.is_texture and 0 <= spare < _BUFFER_SLACK
        if region.storage is not layout.storage or region.extents != layout.extents(tensor.shape):
            return False
        texel_bytes = region.lanes * region.dtype.itemsize
        return (
            texel_bytes == tensor.stored.bytes_for(layout.block.numel)
            and region.dtype.is_float == tensor.stored.is_float
        )


ReadRaw = Callable[[Held], Array]  # from a replay: all that the buffer or image holds


class Work(NamedTuple):
    """A command that writes something on the device."""

    command: int  # its index
    reads: tuple[Held, ...]  # without uniforms, and without what it also writes
    writes: tuple[Held, ...]
    is_for_host: bool = False  # no command ever reads the objects that it writes

    @property
    def is_upload(self) -> bool:
        """Whether it reads nothing but a buffer that no command has written."""
        return len(self.reads) == 1 and self.reads[0].is_buffer and self.reads[0].writer == NO_COMMAND


def commands_of(work: Sequence[Work], stretch: range) -> range:
    """From the first of that work to the last. If there is none, it is the empty range where it would be."""
    start = work[stretch.start].command if stretch.start < len(work) else work[-1].command + 1
    return range(start, work[stretch.stop - 1].command + 1 if stretch else start)


def work_in(capture: Capture) -> list[Work]:
    trace, found = capture.trace, []
    latest: dict[ObjectKey, Held] = {}

    def held(handle: int, binding: Binding, writer: int, value: str) -> Held:
        region = trace.resources[binding.resource].part(binding.offset, binding.size)
        ready, lasts = (trace.values[value].ready, trace.values[value].lasts) if value else (0, 0)
        return Held(handle, binding.resource, binding.offset, region, writer, value, ready, lasts)

    for index, command in enumerate(trace.commands):
        if isinstance(command, HostWrite) or not trace.writes[index]:
            continue
        accesses = command.accesses
        handles = dict(zip(accesses, capture.handles[index] if capture.handles else [0] * len(accesses), strict=True))
        written = (each for each in handles if each.writes)
        writes = [
            held(handles[each], each, index, name) for each, name in zip(written, trace.writes[index], strict=False)
        ]
        own = {each.object for each in writes}
        reads = (
            latest.get(place) or latest.setdefault(place, held(handle, each, NO_COMMAND, each.value))
            for each, handle in handles.items()
            if each.type is not DescriptorType.UNIFORM_BUFFER
            if (place := (handle, each.resource, each.offset)) not in own
        )
        found.append(Work(index, tuple(dict.fromkeys(reads)), tuple(writes)))
        latest.update((each.object, each) for each in writes)
    read = {held.object for each in found for held in each.reads}
    return [each._replace(is_for_host=read.isdisjoint(held.object for held in each.writes)) for each in found]


class Link(NamedTuple):
    tensor: Tensor  # in the shape that the runtime gave it in one call
    held: Held

    @classmethod
    def at(cls, shape: Shape, largest: Tensor, held: Held) -> "Link":
        return cls(largest._replace(shape=shape, layout=held.layout or largest.layout), held)

    @property
    def view(self) -> View:
        tensor = self.tensor
        return View(tensor.shape, tensor.stored, tensor.layout, 0, Basis.MODEL, f"It is the model's {tensor.name}.")

    def storage(self, raw: Array) -> Array:
        """The texels or elements that the tensor uses, out of all that its buffer or image holds."""
        content = np.ascontiguousarray(raw).reshape(-1).view(np.uint8)
        return self.view.raw(content, self.held.region._replace(lanes=self.tensor.layout.block.numel))

    def unpacked(self, raw: Array) -> Array:
        return self.tensor.unpacked(self.storage(raw))


def stored_type(stated: DType, has_half: bool) -> DType:
    """Shaders have no 64 bits and no bools, and a device without 16-bit storage keeps halves as floats."""
    half = DType.FLOAT16 if has_half else DType.FLOAT32
    narrowed = {DType.INT64: DType.INT32, DType.FLOAT64: DType.FLOAT32, DType.BOOL: DType.UINT8, DType.FLOAT16: half}
    return narrowed.get(stated, stated)
