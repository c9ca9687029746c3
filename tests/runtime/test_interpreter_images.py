"""Images, samplers and transfers on the interpreter, against the driver."""

import numpy as np
import pytest

from amber import run_commands
from interpreting import Job
from vkviz_runtime.trace.commands import Copy, Fill, RegionCopy, Rows
from vkviz_runtime.trace.descriptors import (
    TEXEL_FORMATS,
    AddressMode,
    DescriptorType,
    Sampler,
    SamplerBinding,
    TexelView,
    ViewType,
)
from vkviz_runtime.trace.trace import Resource

FORMATS = {each.name: each for each in TEXEL_FORMATS.values()}
STORED = {
    "rgba8": "R8G8B8A8_UNORM",
    "rg16_snorm": "R16G16_SNORM",
    "r16f": "R16_SFLOAT",
    "rgb10_a2": "A2B10G10R10_UNORM_PACK32",
    "r11f_g11f_b10f": "B10G11R11_UFLOAT_PACK32",
}


def image(name, extents, dims=2):
    resource = Resource.image(FORMATS[name], extents, dims)
    random, dtype = np.random.default_rng(0), resource.dtype.numpy
    if dtype.kind == "f":
        return resource, random.uniform(-1, 1, resource.raw_shape).astype(dtype)
    return resource, random.integers(0, 2**30, resource.raw_shape).astype(dtype)


def uniform(low, high, *shape):
    return np.random.default_rng(1).uniform(low, high, shape).astype(np.float32)


def stored(place, value):
    return f"{{ vec4 v = {value}; for (int c = 0; c < 4; ++c) y[({place} * 32 + i) * 4 + c] = v[c]; }}"


def test_formats_are_written_and_read_as_the_driver_does():
    numbered = list(enumerate(STORED, 2))
    head = "".join(
        f"layout(binding = {number}, {name}) uniform coherent image2D i{number};" for number, name in numbered
    )
    body = "ivec2 at = ivec2(i % 8, i / 8); vec4 texel = vec4(x[i], x[i + 32], x[i + 64], x[i + 96]);"
    for number, _ in numbered:
        body += f"imageStore(i{number}, at, texel);" + stored(number - 2, f"imageLoad(i{number}, at)")
    x = np.round(uniform(-0.3, 1.3, 128) * 17) / 16  # which no format rounds in two ways, but for a half
    job = Job(body, head, x=np.where(abs(x) == 0.5, 0, x), y=np.zeros((len(STORED), 128), np.float32))
    for number, name in numbered:
        job.add(name, *image(STORED[name], (8, 4, 1)), number)
    np.testing.assert_allclose(job.interpreted()["y"], job.on_vulkan()["y"], atol=1e-6)


@pytest.mark.parametrize("is_linear", [False, True])
def test_samplers_address_and_filter_as_the_driver_does(is_linear, request):
    if not is_linear:
        request.getfixturevalue("long_trial")
    modes = [each for each in AddressMode if each is not AddressMode.MIRROR_CLAMP_TO_EDGE]
    head = "layout(binding = 2) uniform texture2DArray layers; layout(binding = 3) uniform sampler samplers[4];"
    body = "vec3 at = vec3(x[i], x[i + 32], x[i + 64]);"
    for place in range(len(modes)):
        both = f"sampler2DArray(layers, samplers[{place}])"
        value = f"textureLod({both}, at, 0)" if is_linear else f"textureLodOffset({both}, at, 0, ivec2(1, -2))"
        body += stored(place, value if place else f"{value} + textureGather({both}, at, 1) + textureSize({both}, 0).z")
    job = Job(body, head, x=uniform(-1.5, 2.5, 96), y=np.zeros((len(modes), 128), np.float32))
    resource, content = image("R32G32B32A32_SFLOAT", (5, 3, 4))
    view = TexelView(resource.format, ViewType.FLAT_ARRAY, range(1, 4))
    job.add("layers", resource, content, 2, type=DescriptorType.SAMPLED_IMAGE, view=view)
    samplers = (Sampler(is_linear, is_linear, (mode,) * 3, border=4) for mode in modes)
    job.arguments = job.arguments._replace(
        samplers=tuple(SamplerBinding(each, 3, element=place) for place, each in enumerate(samplers))
    )
    np.testing.assert_allclose(job.interpreted()["y"], job.on_vulkan()["y"], atol=0.01)  # a GPU's weights have 8 bits


def test_views_texel_buffers_and_atomics_on_images():
    head = """layout(binding = 1) uniform sampler1D line; layout(binding = 2) uniform samplerBuffer texels;
        layout(binding = 3, r32ui) uniform uimage3D counts;"""
    body = stored(0, "texelFetch(line, int(i), 0)") + stored(1, "texelFetch(texels, int(i)) + textureSize(texels)")
    job = Job(body + "imageAtomicAdd(counts, ivec3(i % 2, i % 3, i % 4), i);", head, y=np.zeros(256, np.float32))
    resource, content = image("B8G8R8A8_SRGB", (32, 1, 1), dims=1)
    view = TexelView(resource.format, ViewType.LINE, swizzle=(6, 0, 2, 3))
    job.add("line", resource, content, 1, type=DescriptorType.COMBINED_IMAGE_SAMPLER, view=view)
    view, kind = TexelView(FORMATS["R8G8_SNORM"]), DescriptorType.UNIFORM_TEXEL_BUFFER
    job.add("texels", Resource.of_bytes(512), np.arange(512).astype(np.uint8) * 7, 2, type=kind, view=view, offset=256)
    job.add("counts", *image("R32_UINT", (2, 3, 4), dims=3), 3)
    got, expected = job.interpreted(), job.on_vulkan()
    # lavapipe's sRGB is a polynomial, and NVIDIA's a table with 8 significant bits.
    np.testing.assert_allclose(got["y"], expected["y"], rtol=2**-8, atol=0.002)
    np.testing.assert_array_equal(got["counts"], expected["counts"])


def test_each_invocation_may_take_another_descriptor():
    head = "layout(binding = 1) buffer Part { uint at[]; } parts[3];"
    job = Job(
        "y[i] = parts[nonuniformEXT(i)].at[i] + parts[nonuniformEXT(i % 3)].at.length();",
        head,
        4,
        y=np.zeros(4, np.uint32),
    )
    for element in range(3):
        content = np.arange(4 * element + 4, dtype=np.uint32) + 100 * element
        job.add(f"part{element}", Resource.of_bytes(content.nbytes), content.view(np.uint8), 1, element=element)
    assert job.interpreted()["y"].tolist() == [4, 109, 214, 4]


@pytest.mark.usefixtures("long_trial")
def test_copies_fills_and_blits_move_what_the_driver_does():
    pairs = {
        "a": image("R32G32B32A32_SFLOAT", (4, 3, 2)),
        "b": image("R32G32B32A32_SFLOAT", (4, 3, 2)),
        "narrow": image("R8G8_UNORM", (5, 5, 1)),
        "bytes": (Resource.of_bytes(2048), np.arange(2048).astype(np.uint8)),
    }
    commands = [
        Fill("b", pattern=np.float32([0.25, 2, 3, 4]).tobytes(), layers=range(1, 2)),
        RegionCopy("a", "b", (2, 2, 1), (1, 1, 0), (2, 0, 1)),
        RegionCopy("b", "bytes", (3, 2, 2), (1, 0, 0), Rows(32, 16, 64, 256)),
        Fill("narrow", pattern=np.float32([0.2, 7, 0, 0]).tobytes()),
        RegionCopy("b", "narrow", (2, 2, 1), (0, 1, 1), (1, 2, 0), is_blit=True),
        Copy("a", "bytes", 384, target_offset=1024),
        Copy("bytes", "bytes", 100, 3, 1500),
        Fill("bytes", offset=1800, size=40, pattern=b"abcd"),
    ]
    resources, contents = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    np.testing.assert_equal(*(run_commands(device, resources, commands, contents) for device in ("interpreter", None)))
