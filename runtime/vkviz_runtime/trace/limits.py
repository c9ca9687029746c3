"""What planning needs to know of a device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vkviz_runtime.tensor import DType, Extents, Layout, Shape, Storage
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK

_NARROWED = {DType.INT16: DType.INT32, DType.INT64: DType.INT32, DType.FLOAT64: DType.FLOAT32}


@dataclass(frozen=True)
class Limits:
    """The defaults describe a desktop GPU, for plans made without a device."""

    image_2d: int = 16384
    image_3d: int = 16384
    buffer_bytes: int = 2**32 - 1
    invocations: int = 1024
    memory_bytes: int = 8 * 2**30
    half_buffers: bool = True
    byte_buffers: bool = True
    is_cpu: bool = False  # lavapipe: a long shader takes long to compile, and few invocations run at once
    loop_iterations: int | None = None  # after this many in one invocation, the driver silently ends every loop
    local_size: Extents = (1024, 1024, 64)
    groups: Extents = (2**31 - 1, 65535, 65535)
    shared_bytes: int = 49152
    push_bytes: int = 256
    features: tuple[str, ...] | None = None  # for users' shaders; None stands for all

    @property
    def group_size(self) -> int:
        return 256 if self.invocations >= 256 else 128

    def memory_budget(self, chosen: int | None) -> int:
        return self.memory_bytes // 4 if chosen is None else chosen

    def stored(self, dtype: DType, layout: Layout) -> DType:
        """The type in which the device keeps `dtype`."""
        if not layout.is_texture:
            if dtype is DType.FLOAT16 and not self.half_buffers:
                return DType.FLOAT32
            if dtype.itemsize == 1 and not self.byte_buffers:
                return DType.INT32
        return _NARROWED.get(dtype, dtype)

    def excess(self, groups: Extents, local: Extents, shared: int, push: int, features: Sequence[str]) -> str | None:
        """The first need of a dispatch that the device cannot meet."""
        needs: list[tuple[str, int, int]] = [
            ("invocations in a group", math.prod(local), self.invocations),
            *zip((f"invocations along {axis} of a group" for axis in "xyz"), local, self.local_size, strict=True),
            *zip((f"groups along {axis}" for axis in "xyz"), groups, self.groups, strict=True),
            ("bytes of shared memory", shared, self.shared_bytes),
            ("bytes of push constants", push, self.push_bytes),
        ]
        excesses = (f"{need:,} {what}, and this device allows {limit:,}" for what, need, limit in needs if need > limit)
        lacking = () if self.features is None else [each for each in features if each not in self.features]
        return next(excesses, f"{lacking[0]}, which this device does not offer" if lacking else None)

    def texture_refusal(self, shape: Shape, layout: Layout) -> str | None:
        """Why no texture of this layout can hold the shape, if none can."""
        if not layout.is_texture:
            return None
        if len(shape) > MAX_TEXTURE_RANK:
            return f"a texture holds at most {MAX_TEXTURE_RANK} dims, not {len(shape)}"
        extents = layout.extents(shape)
        flat = layout.storage is Storage.TEXTURE2D
        if flat and extents[2] > 1:
            return f"it needs a depth of {extents[2]}, and a 2D texture has none"
        limit = self.image_2d if flat else self.image_3d
        if max(extents) > limit:
            return f"it needs {' x '.join(map(str, extents))} texels, and the device allows {limit} along each axis"
        return None
