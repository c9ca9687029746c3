"""How a shader sees a resource: descriptor types, texel formats, views and samplers. The numbers are Vulkan's."""

from collections.abc import Iterator
from enum import IntEnum, StrEnum
from typing import NamedTuple

from vkviz_runtime.tensor import DType

CUBE_FACES = 6


class DescriptorType(StrEnum):
    UNIFORM_BUFFER = "uniform buffer"
    STORAGE_BUFFER = "storage buffer"
    STORAGE_IMAGE = "storage image"
    SAMPLED_IMAGE = "sampled image"
    COMBINED_IMAGE_SAMPLER = "combined image sampler"
    UNIFORM_TEXEL_BUFFER = "uniform texel buffer"
    STORAGE_TEXEL_BUFFER = "storage texel buffer"
    SAMPLER = "sampler"
    OTHER = "resource of an extension"


class TexelFormat(NamedTuple):
    number: int  # VkFormat
    name: str  # such as R16G16_UNORM
    dtype: DType  # of a lane as it is stored
    lanes: int  # one for a format that packs its channels into a word
    numeric: str  # UNORM, SNORM, UINT, SINT, SFLOAT, UFLOAT or SRGB

    @property
    def nbytes(self) -> int:
        return self.lanes * self.dtype.itemsize


def _formats() -> Iterator[TexelFormat]:
    small = {"UNORM": 0, "SNORM": 1, "UINT": 4, "SINT": 5}
    places = {8: small | {"SRGB": 6}, 16: small | {"SFLOAT": 6}, 32: {"UINT": 0, "SINT": 1, "SFLOAT": 2}}
    firsts = {
        8: {"R": 9, "RG": 16, "RGBA": 37, "BGRA": 44},
        16: {"R": 70, "RG": 77, "RGBA": 91},
        32: {"R": 98, "RG": 101, "RGBA": 107},
    }
    for bits, families in firsts.items():
        for channels, first in families.items():
            for numeric, place in places[bits].items():
                kind = {"SFLOAT": "float", "SINT": "int", "SNORM": "int"}.get(numeric, "uint")
                name = "".join(f"{channel}{bits}" for channel in channels)
                yield TexelFormat(first + place, f"{name}_{numeric}", DType(f"{kind}{bits}"), len(channels), numeric)
    yield TexelFormat(64, "A2B10G10R10_UNORM_PACK32", DType.UINT32, 1, "UNORM")
    yield TexelFormat(68, "A2B10G10R10_UINT_PACK32", DType.UINT32, 1, "UINT")
    yield TexelFormat(122, "B10G11R11_UFLOAT_PACK32", DType.UINT32, 1, "UFLOAT")


TEXEL_FORMATS = {each.number: each for each in _formats()}
FOUR_LANES = {  # the formats of vkviz's own textures
    dtype: TEXEL_FORMATS[number]
    for dtype, number in {
        DType.FLOAT32: 109,
        DType.FLOAT16: 97,
        DType.BFLOAT16: 95,
        DType.INT32: 108,
        DType.INT8: 42,
        DType.UINT8: 41,
        DType.BOOL: 41,
    }.items()
}


class ViewType(IntEnum):
    LINE = 0
    FLAT = 1
    VOLUME = 2
    CUBE = 3
    LINE_ARRAY = 4
    FLAT_ARRAY = 5
    CUBE_ARRAY = 6


class TexelView(NamedTuple):
    """Of an image, or of a texel buffer, which has only the format."""

    format: TexelFormat
    type: ViewType = ViewType.FLAT
    layers: range | None = None  # by default all
    swizzle: tuple[int, int, int, int] = (0, 0, 0, 0)  # VkComponentSwizzle: as it is, 0, 1, R, G, B, A


class AddressMode(IntEnum):
    REPEAT = 0
    MIRRORED_REPEAT = 1
    CLAMP_TO_EDGE = 2
    CLAMP_TO_BORDER = 3
    MIRROR_CLAMP_TO_EDGE = 4


class Sampler(NamedTuple):
    """An image has one level, so the level of detail only chooses between the two filters."""

    magnifies_linearly: bool = False
    minifies_linearly: bool = False
    address_modes: tuple[AddressMode, ...] = (AddressMode.REPEAT,) * 3  # for u, v and w
    border: int = 0  # VkBorderColor: transparent black, black and white, each as floats and then as integers
    is_unnormalised: bool = False
    lod_bias: float = 0
    lod_range: tuple[float, float] = (0, 0)


class SamplerBinding(NamedTuple):
    """A sampler in a descriptor of its own."""

    sampler: Sampler
    number: int = 0
    set: int = 0
    element: int = 0
