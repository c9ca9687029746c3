"""Refuse a command whose result Vulkan leaves undefined, on any device."""

from collections.abc import Mapping

from vkviz_runtime.errors import RejectedError, unknown_name
from vkviz_runtime.tensor import LANES, Array, Extents, Storage
from vkviz_runtime.trace.commands import Binding, Command, Copy, Deferred, Dispatch, Fill, HostWrite, RegionCopy, Rows
from vkviz_runtime.trace.descriptors import CUBE_FACES, DescriptorType, TexelView, ViewType
from vkviz_runtime.trace.trace import Resource

_WORD_BYTES = 4
_TEXEL_BUFFERS = {DescriptorType.UNIFORM_TEXEL_BUFFER, DescriptorType.STORAGE_TEXEL_BUFFER}
_BUFFER_TYPES = {None, DescriptorType.STORAGE_BUFFER, DescriptorType.UNIFORM_BUFFER, *_TEXEL_BUFFERS}
_IMAGE_TYPES = {None, DescriptorType.STORAGE_IMAGE, DescriptorType.SAMPLED_IMAGE, DescriptorType.COMBINED_IMAGE_SAMPLER}


class Validator:
    """It remembers what it has passed, as a long trace binds the same things again and again."""

    def __init__(self, resources: Mapping[str, Resource]) -> None:
        self._resources = resources
        self._passed: set[object] = set()

    def check(self, command: Command) -> None:
        resources = self._resources
        if isinstance(command, Dispatch):
            if min(command.local_size) < 1 or min(command.global_size) < 0:
                raise RejectedError("a local size must be positive, and a global size not negative")
            bound = command.accesses, command.indirect, command.arguments.samplers, *command.arguments.uniforms
            if bound not in self._passed:
                self._check_accesses(command)
                _check_dispatch(command, resources)
                self._passed.add(bound)
            return
        self._check_accesses(command)
        match command:
            case Copy():
                _check_copy(command, resources[command.source], resources[command.target])
            case RegionCopy():
                _check_region_copy(command, resources[command.source], resources[command.target])
            case Fill():
                _check_fill(command, resources[command.target])
            case HostWrite(content=content):
                _check_content(content, resources[command.target].part(command.offset, content.nbytes))

    def _check_accesses(self, command: Command) -> None:
        for each in command.accesses:
            if each not in self._passed:
                if each.resource not in self._resources:
                    raise RejectedError(str(unknown_name("resource", each.resource, self._resources)))
                _check_range(each, self._resources[each.resource])
                _check_descriptor(each, self._resources[each.resource])
                self._passed.add(each)


def _check_range(access: Binding, resource: Resource) -> None:
    nbytes = resource.nbytes
    size = nbytes - access.offset if access.size is None else access.size
    if access.offset < 0 or size <= 0 or access.offset + size > nbytes:
        raise RejectedError(f"it uses {_bytes_of(access, size)}, which has {nbytes:,}")
    if resource.storage is not Storage.BUFFER and size != nbytes:
        raise RejectedError(f"it uses {_bytes_of(access, size)}, and an image is used whole")
    if access.offset % resource.dtype.itemsize or size % resource.dtype.itemsize:
        raise RejectedError(f"{_bytes_of(access, size)} are not whole elements of {resource.dtype}")


def _bytes_of(access: Binding, size: int) -> str:
    return f"bytes {access.offset:,} to {access.offset + size:,} of {access.resource}"


def _check_descriptor(binding: Binding, resource: Resource) -> None:
    is_buffer = resource.storage is Storage.BUFFER
    if binding.type not in (_BUFFER_TYPES if is_buffer else _IMAGE_TYPES):
        raise RejectedError(f"{binding.resource} is a {resource.storage}, and cannot be bound as a {binding.type}")
    if binding.type in _TEXEL_BUFFERS and binding.view is None:
        raise RejectedError(f"{binding.resource} is bound as a {binding.type} with no format")
    if binding.view and not is_buffer:
        _check_view(binding.view, binding.resource, resource)


def _check_view(view: TexelView, name: str, image: Resource) -> None:
    if view.format.nbytes != image.format.nbytes:
        raise RejectedError(f"{name} has texels of {image.format.name}, and cannot be seen as {view.format.name}")
    layers = _checked_layers(view.layers, name, image)
    is_square = image.dims == 2 and image.extents[0] == image.extents[1]
    fits = {
        ViewType.LINE: image.dims == 1 and layers == 1,
        ViewType.FLAT: image.dims == 2 and layers == 1,
        ViewType.VOLUME: image.dims == 3,
        ViewType.CUBE: is_square and layers == CUBE_FACES,
        ViewType.LINE_ARRAY: image.dims == 1,
        ViewType.FLAT_ARRAY: image.dims == 2,
        ViewType.CUBE_ARRAY: is_square and layers % CUBE_FACES == 0,
    }
    if not fits[view.type]:
        raise RejectedError(f"a view of {name} has a type that does not suit its {image.dims} dims and {layers} layers")


def _checked_layers(layers: range | None, name: str, image: Resource) -> int:
    if layers is not None and not 0 <= layers.start < layers.stop <= image.layers:
        raise RejectedError(f"it uses layers {layers.start} to {layers.stop} of {name}, which has {image.layers}")
    return len(layers) if layers else image.layers


def _check_dispatch(dispatch: Dispatch, resources: Mapping[str, Resource]) -> None:
    slots = [(each.set, each.number, each.element) for each in dispatch.bindings]
    slots += [(each.set, each.number, each.element) for each in dispatch.arguments.samplers]
    slots += [(0, number, 0) for number in dispatch.arguments.uniforms]
    taken = set(slots)
    if len(taken) < len(slots):
        raise RejectedError("two of its bindings have the same set and number")
    if any(element and (index, number, element - 1) not in taken for index, number, element in slots):
        raise RejectedError("an array of its descriptors has a gap")
    if any(not each.address or resources[each.resource].storage is not Storage.BUFFER for each in dispatch.addressed):
        raise RejectedError("what it reaches through addresses must be ranges of buffers, each with its address")
    if dispatch.indirect:
        buffer, offset = dispatch.indirect
        if resources[buffer].storage is not Storage.BUFFER or offset % _WORD_BYTES:
            raise RejectedError(f"its group counts must be in a buffer, at a multiple of {_WORD_BYTES} bytes")


def _check_copy(copy: Copy, source: Resource, target: Resource) -> None:
    images = {each for each in (source, target) if each.storage is not Storage.BUFFER}
    if copy.source == copy.target and abs(copy.source_offset - copy.target_offset) < copy.size:
        raise RejectedError("its source and its target overlap")
    if len(images) > 1:
        raise RejectedError("a copy between images needs them alike")
    if any((copy.source_offset + copy.target_offset) % each.format.nbytes for each in images):
        raise RejectedError("an image's texels lie in a buffer at a multiple of their size")


def _check_region_copy(copy: RegionCopy, source: Resource, target: Resource) -> None:
    sides = (copy.source, source, copy.source_at), (copy.target, target, copy.target_at)
    if any(isinstance(at, Rows) != (resource.storage is Storage.BUFFER) for _, resource, at in sides):
        raise RejectedError("texels lie in rows in a buffer, and start at a texel in an image")
    if source.storage is Storage.BUFFER and target.storage is Storage.BUFFER:
        raise RejectedError("a copy of texels needs an image")
    if copy.is_blit:
        _check_blit(source, target)
    elif len({at.texel_bytes if isinstance(at, Rows) else resource.format.nbytes for _, resource, at in sides}) > 1:
        raise RejectedError("the texels of its source and its target differ in size")
    if copy.source == copy.target:
        distances = (abs(a - b) for a, b in zip(copy.source_at, copy.target_at, strict=True))
        if all(map(int.__lt__, distances, copy.extents)):
            raise RejectedError("its source and its target overlap")
    for name, resource, at in sides:
        if isinstance(at, Rows):
            _check_rows(at, copy.extents)
        elif any(
            start < 0 or not 0 < count <= most - start
            for start, count, most in zip(at, copy.extents, resource.extents, strict=True)
        ):
            raise RejectedError(f"it uses {copy.extents} texels from {at} of {name}, which has {resource.extents}")


def _check_blit(source: Resource, target: Resource) -> None:
    if Storage.BUFFER in (source.storage, target.storage) or source.dims != target.dims:
        raise RejectedError("a blit needs two images with as many dims")
    kinds = {source.format.numeric, target.format.numeric}
    if len(kinds) > 1 and kinds & {"UINT", "SINT"}:
        raise RejectedError(f"a blit cannot convert {source.format.name} to {target.format.name}")


def _check_rows(rows: Rows, extents: Extents) -> None:
    width, height, _ = extents
    if rows.row_bytes < max(width, 1) * rows.texel_bytes or rows.slice_bytes < height * rows.row_bytes:
        raise RejectedError("its rows of texels overlap")
    if rows.offset % rows.texel_bytes or rows.row_bytes % rows.texel_bytes or rows.slice_bytes % rows.row_bytes:
        raise RejectedError("an image's texels lie in a buffer at a multiple of their size")


def _check_fill(fill: Fill, target: Resource) -> None:
    if target.storage is not Storage.BUFFER:
        _checked_layers(fill.layers, fill.target, target)
        if fill.pattern is not None and len(fill.pattern) != LANES * _WORD_BYTES:
            raise RejectedError(f"a clear colour is {LANES} words")
        return
    is_word = len(fill.pattern) == _WORD_BYTES if fill.pattern is not None else target.dtype.itemsize <= _WORD_BYTES
    if fill.offset % _WORD_BYTES or (fill.size or 0) % _WORD_BYTES or (not is_word and (fill.number or fill.pattern)):
        raise RejectedError(f"a fill repeats one word of {_WORD_BYTES} bytes, over whole words")


def _check_content(content: Array | Deferred, wanted: Resource) -> None:
    if not isinstance(content, Deferred) and (content.dtype, content.shape) != (wanted.dtype.numpy, wanted.raw_shape):
        raise RejectedError(f"its content must be {wanted.dtype} of shape {list(wanted.raw_shape)}")
