"""Refuse a command whose result Vulkan leaves undefined, on any device."""

from collections.abc import Mapping

from vkviz_runtime.errors import RejectedError, unknown_name
from vkviz_runtime.tensor import LANES, Storage
from vkviz_runtime.trace.commands import Binding, Command, Copy, Dispatch, Fill, HostWrite
from vkviz_runtime.trace.trace import Resource

_WORD_BYTES = 4


def validate(command: Command, resources: Mapping[str, Resource]) -> None:
    for each in command.accesses:
        if each.resource not in resources:
            raise RejectedError(str(unknown_name("resource", each.resource, resources)))
        _check_range(each, resources[each.resource])
    match command:
        case Dispatch():
            _check_dispatch(command, resources)
        case Copy():
            _check_copy(command, resources[command.source], resources[command.target])
        case Fill():
            is_wide = resources[command.target].dtype.itemsize > _WORD_BYTES
            if command.offset % _WORD_BYTES or (command.size or 0) % _WORD_BYTES or (is_wide and command.number):
                raise RejectedError(f"a fill repeats one word of {_WORD_BYTES} bytes, over whole words")
        case HostWrite(content=content):
            wanted = resources[command.target].part(command.offset, content.nbytes)
            if (content.dtype, content.shape) != (wanted.dtype.numpy, wanted.raw_shape):
                raise RejectedError(f"its content must be {wanted.dtype} of shape {list(wanted.raw_shape)}")


def _check_range(access: Binding, resource: Resource) -> None:
    size = resource.nbytes - access.offset if access.size is None else access.size
    where = f"bytes {access.offset:,} to {access.offset + size:,} of {access.resource}"
    if access.offset < 0 or size <= 0 or access.offset + size > resource.nbytes:
        raise RejectedError(f"it uses {where}, which has {resource.nbytes:,}")
    if resource.storage is not Storage.BUFFER and size != resource.nbytes:
        raise RejectedError(f"it uses {where}, and an image is used whole")
    if access.offset % resource.dtype.itemsize or size % resource.dtype.itemsize:
        raise RejectedError(f"{where} are not whole elements of {resource.dtype}")


def _check_dispatch(dispatch: Dispatch, resources: Mapping[str, Resource]) -> None:
    slots = [(each.set, each.number) for each in dispatch.bindings]
    slots += [(0, number) for number in dispatch.arguments.uniforms]
    if len(set(slots)) < len(slots):
        raise RejectedError("two of its bindings have the same set and number")
    if min(dispatch.local_size) < 1 or min(dispatch.global_size) < 0:
        raise RejectedError("a local size must be positive, and a global size not negative")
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
    if any((copy.source_offset + copy.target_offset) % (LANES * each.dtype.itemsize) for each in images):
        raise RejectedError("an image's texels lie in a buffer at a multiple of their size")
