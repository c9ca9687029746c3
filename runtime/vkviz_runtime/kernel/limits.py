"""What planning needs to know of a device."""

from dataclasses import dataclass

from vkviz_runtime.graph import DType, Layout, Shape, Storage
from vkviz_runtime.graph.packing import MAX_TEXTURE_RANK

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

    @property
    def group_size(self) -> int:
        return 256 if self.invocations >= 256 else 128

    def stored(self, dtype: DType, layout: Layout) -> DType:
        """The type in which the device keeps `dtype`."""
        if not layout.is_texture:
            if dtype is DType.FLOAT16 and not self.half_buffers:
                return DType.FLOAT32
            if dtype.itemsize == 1 and not self.byte_buffers:
                return DType.INT32
        return _NARROWED.get(dtype, dtype)

    def misfit(self, shape: Shape, layout: Layout) -> str | None:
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
