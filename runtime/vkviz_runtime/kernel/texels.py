"""Dispatches that copy a texture's texels into a buffer.

Vulkan has a command for it, but on an H100 that moves only 3 GB/s of a network's textures, which are small and deep.
"""

import math
import struct
from collections.abc import Iterator
from functools import cache

from vkviz_runtime import assets
from vkviz_runtime.tensor import LANES, Storage
from vkviz_runtime.trace.commands import Access, Arguments, Binding, Dispatch, Shader, ShaderOrigin
from vkviz_runtime.trace.compiler import compile_shaders
from vkviz_runtime.trace.descriptors import TEXEL_FORMATS, DescriptorType, TexelView, ViewType
from vkviz_runtime.trace.trace import Resource

_GROUP = 128, 1, 1
_MOST_TEXELS = 2**22  # in one dispatch, so that its groups and its part of the buffer fit any device
# R8G8B8A8_UINT and its wider kin, by the bytes in a lane. No driver rounds or flushes integers.
_AS_BITS = {1: TEXEL_FORMATS[41], 2: TEXEL_FORMATS[95], 4: TEXEL_FORMATS[107]}


def has_texel_copies(image: Resource) -> bool:
    """Whether it is a texture of the kind that vkviz makes itself."""
    return image.stated_format is None and image.lanes == LANES and image.layers == 1


def texel_copies(texture: str, region: Resource, buffer: str, offset: int) -> Iterator[Dispatch]:
    """`offset` is in bytes, and must be one at which a binding may start."""
    (width, height, _), total, lane_bytes = region.extents, math.prod(region.extents), region.dtype.itemsize
    shader, constants = _shader(region.storage), {"LANE_BYTES": lane_bytes}
    view_type = ViewType.FLAT if region.storage is Storage.TEXTURE2D else ViewType.VOLUME
    bits = TexelView(_AS_BITS[lane_bytes], view_type)
    texels = Binding(texture, Access.READ, 1, type=DescriptorType.COMBINED_IMAGE_SAMPLER, view=bits)
    for first in range(0, total, _MOST_TEXELS):
        count = min(total - first, _MOST_TEXELS)
        out = Binding(
            buffer, Access.WRITE, 0, offset=offset + first * LANES * lane_bytes, size=count * LANES * lane_bytes
        )
        arguments = Arguments({}, struct.pack("4I", width, height, first, count))
        yield Dispatch(shader, (out, texels), (count, 1, 1), _GROUP, arguments, constants)


@cache
def _shader(storage: Storage) -> Shader:
    dims = 2 if storage is Storage.TEXTURE2D else 3
    body = (assets.folder("shaders") / "texels.glsl").read_text(encoding="utf-8")
    source = f"#version 450\n#define SAMPLER usampler{dims}D\n#define POSITION ivec{dims}\n{body}"
    shader = Shader("texels", source, origin=ShaderOrigin.VKVIZ)
    return shader._replace(spirv=compile_shaders([shader])[shader])
