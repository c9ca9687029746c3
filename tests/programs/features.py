"""A program that uses each thing that compute programs do: features.py OUT.npz

Each part leaves 64 words in its own place in the buffer `results`, which OUT has under the part's name.
"""

import struct
import sys

import numpy as np
import vulkan as vk
from compute import (
    COMBINED,
    DYNAMIC_STORAGE,
    DYNAMIC_UNIFORM,
    GENERAL,
    IMAGE,
    POINT,
    SAMPLED,
    SAMPLER,
    STORAGE,
    STORED_TEXELS,
    TEXELS,
    Gpu,
    barrier,
    bind,
    compiled,
    ffi,
    seen,
    writes,
)

PAGE, PLACE = 2**16, 256  # bytes
PARTS = """
    sets pushed template pushed_template secondary indirect aliased transfers samplers storage_images image_copies
    texel_buffers addresses subgroups second_submit
""".split()  # noqa: SIM905
HEAD = """#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 32) in;
#define AT int(gl_GlobalInvocationID.x)
#define RESULT layout(binding = 0) writeonly buffer Result { float result[]; };
"""
SETS = """RESULT
layout(constant_id = 0) const int STEP = 1;
layout(set = 1, binding = 0) readonly buffer Rows { float row[]; } rows[2];
layout(set = 1, binding = 1) uniform Scale { float scale; };
layout(push_constant) uniform Pushed { float a; float b; };
void main() { result[AT] = scale * rows[0].row[AT] + a * rows[1].row[AT * STEP % 64] + b; }"""
AFFINE = """RESULT
layout(binding = 1) readonly buffer X { float x[]; };
layout(push_constant) uniform Pushed { float shift; };
void main() { result[AT] = 2 * x[AT] + shift; }"""
GROUPS = """layout(binding = 0) buffer Groups { uint groups[]; };
void main() { if (AT < 3) groups[AT] = AT == 0 ? 2 : 1; }"""
SAMPLING = """RESULT
layout(binding = 1) uniform sampler2D picture;
layout(binding = 2) uniform texture2D bare;
layout(binding = 3) uniform sampler bordered;
void main() {
  vec2 at = vec2(AT % 8, AT / 8) * 0.21 - 0.3;
  result[AT] = dot(textureLod(picture, at, 0), vec4(1, 2, 3, 4)) + textureLod(sampler2D(bare, bordered), at, 0).x;
}"""
STORING = """RESULT
layout(binding = 1, rgba16f) uniform image3D volume;
layout(binding = 2, r32i) uniform iimage1D line;
layout(binding = 3, rg32f) uniform image2DArray layers;
layout(push_constant) uniform Pushed { int reads; };
void main() {
  ivec3 at = ivec3(AT % 4, AT / 4 % 4, AT / 16), layer = ivec3(AT % 8, AT / 8 % 4, AT / 32);
  if (reads == 0) {
    imageStore(volume, at, vec4(AT, 0.1, 0.2, 0.3));
    imageAtomicAdd(line, AT % 5, AT);
    imageStore(layers, layer, imageLoad(layers, layer) + AT);
  } else {
    result[AT] = dot(imageLoad(volume, at.zyx), vec4(1)) + imageLoad(line, AT % 5).x + imageLoad(layers, layer).y;
  }
}"""
TEXEL_BUFFERS = """layout(binding = 0, r32f) writeonly uniform imageBuffer result;
layout(binding = 1) uniform samplerBuffer colours;
void main() { imageStore(result, AT, vec4(dot(texelFetch(colours, AT), vec4(1, 2, 3, 4)))); }"""
ADDRESSES = """layout(buffer_reference) buffer Floats { float at[]; };
layout(buffer_reference) buffer Table { Floats source; };
layout(push_constant) uniform Pushed { Table table; Floats result; };
void main() { result.at[AT] = table.source.at[63 - AT] + 5; }"""
SUBGROUPS = "RESULT\nvoid main() { result[AT] = subgroupInclusiveAdd(float(AT)) + gl_SubgroupSize; }"


def shader(text):
    return compiled(HEAD + text)


class Program(Gpu):
    def __init__(self):
        newest = vk.VkPhysicalDeviceVulkan13Features(subgroupSizeControl=True)
        newer = vk.VkPhysicalDeviceVulkan12Features(pNext=newest, bufferDeviceAddress=True)
        features = vk.VkPhysicalDeviceFeatures2(pNext=newer)
        features.features.shaderStorageImageExtendedFormats = True
        super().__init__(features, ["VK_KHR_push_descriptor"])
        random, self._shared = np.random.default_rng(0), self.memory(4 * PAGE)
        self.x = self.buffer("x", self._shared, PAGE, 4 * PLACE, random.uniform(1, 2, 256).astype(np.float32))
        self.scratch = self.buffer("scratch", self._shared, 2 * PAGE, 8 * PLACE)
        self.colours = self.buffer(
            "colours", self.memory(PAGE), 0, 1024, random.integers(256, size=1024, dtype=np.uint8)
        )
        self.results = self.buffer("results", self.memory(PAGE), 0, len(PARTS) * PLACE)
        self._two, self._pushed_two = (self.set_layout(STORAGE, STORAGE, is_pushed=each) for each in (False, True))
        affine = shader(AFFINE)
        self._affine = self.pipeline("affine", affine, self._two, push_bytes=4)
        self._pushed_affine = self.pipeline("pushed_affine", affine, self._pushed_two, push_bytes=4)

    def place(self, part):
        return PARTS.index(part) * PLACE

    def result(self, part):
        return STORAGE, self.results.range(self.place(part), PLACE)

    def bind_affine(self, commands, result, source, shift):
        both = self.descriptor_set(self._two, result, (STORAGE, source))
        bind(commands, self._affine, both, push=struct.pack("f", shift))

    def sets(self, commands):
        first, second = self.set_layout(DYNAMIC_STORAGE), self.set_layout((STORAGE, 2), DYNAMIC_UNIFORM)
        pipeline = self.pipeline("sets", shader(SETS), first, second, push_bytes=8, constants=[3])
        rows = {"pBufferInfo": [vk.VkDescriptorBufferInfo(self.x.handle, at, PLACE) for at in (PLACE, 2 * PLACE)]}
        sets = (
            self.descriptor_set(first, (DYNAMIC_STORAGE, self.results.range(0, PLACE))),
            self.descriptor_set(second, (STORAGE, rows), (DYNAMIC_UNIFORM, self.x.range(PLACE, 16))),
        )
        bind(commands, pipeline, *sets, offsets=[self.place("sets"), 2 * PLACE], push=struct.pack("2f", 0.5, 9))
        vk.vkCmdPushConstants(commands, pipeline.layout, 32, 4, 4, ffi.from_buffer(struct.pack("f", 7)))
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def pushed(self, commands):
        bind(commands, self._pushed_affine, push=struct.pack("f", 1))
        listed = writes(None, self.result("pushed"), (STORAGE, self.x.range(PLACE)))
        array = ffi.new("VkWriteDescriptorSet[]", listed)
        self.function("vkCmdPushDescriptorSetKHR")(commands, POINT, self._pushed_affine.layout, 0, 2, array)
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def _template(self, part, **members):
        """With its data, in which the bindings lie backwards."""
        entries = [vk.VkDescriptorUpdateTemplateEntry(at, 0, 1, STORAGE, 24 * (1 - at), 24) for at in range(2)]
        ranges = [(self.x.handle, 2 * PLACE, PLACE), (self.results.handle, self.place(part), PLACE)]
        template = self.create("DescriptorUpdateTemplate", pDescriptorUpdateEntries=entries, **members)
        return template, ffi.new("VkDescriptorBufferInfo[]", ranges)

    def template(self, commands):
        both = self.descriptor_set(self._two)
        vk.lib.vkUpdateDescriptorSetWithTemplate(
            self.device, both, *self._template("template", descriptorSetLayout=self._two)
        )
        bind(commands, self._affine, both, push=struct.pack("f", 2))
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def pushed_template(self, commands):
        layout = self._pushed_affine.layout
        template, data = self._template(
            "pushed_template", templateType=1, pipelineBindPoint=POINT, pipelineLayout=layout
        )
        bind(commands, self._pushed_affine, push=struct.pack("f", 3))
        self.function("vkCmdPushDescriptorSetWithTemplateKHR")(commands, template, layout, 0, data)
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def secondary(self, commands):
        with self.recording(is_secondary=True) as inner:
            self.bind_affine(inner, self.result("secondary"), self.x.range(), 4)
            vk.vkCmdDispatch(inner, 2, 1, 1)
        vk.vkCmdExecuteCommands(commands, 1, [inner])

    def indirect(self, commands):
        one = self.set_layout(STORAGE)
        counts = self.descriptor_set(one, (STORAGE, self.scratch.range(PLACE, 12)))
        bind(commands, self.pipeline("groups", shader(GROUPS), one), counts)
        vk.vkCmdDispatch(commands, 1, 1, 1)
        barrier(commands)
        self.bind_affine(commands, self.result("indirect"), self.x.range(), 5)
        vk.vkCmdDispatchIndirect(commands, self.scratch.handle, PLACE)

    def aliased(self, commands):
        both = self.buffer("x and scratch", self._shared, PAGE, 2 * PAGE)
        self.bind_affine(commands, (STORAGE, self.scratch.range(0, PLACE)), self.x.range(), 6)
        vk.vkCmdDispatch(commands, 2, 1, 1)
        barrier(commands)
        self.bind_affine(commands, self.result("aliased"), both.range(PAGE, PLACE), 7)
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def transfers(self, commands):
        results, at = self.results.handle, self.place("transfers")
        vk.vkCmdFillBuffer(commands, results, at, PLACE, 0x01020304)
        barrier(commands)
        vk.vkCmdUpdateBuffer(commands, results, at + 8, 8, ffi.from_buffer(b"in place"))
        regions = [vk.VkBufferCopy(3, at + 21, 50), vk.VkBufferCopy(500, at + 99, 7)]
        vk.vkCmdCopyBuffer(commands, self.colours.handle, results, 2, regions)

    def _picture(self, commands):
        """Of 5 x 4 texels, from longer rows."""
        picture = self.image(commands, vk.VK_FORMAT_R8G8B8A8_UNORM, 2, (5, 4, 1))
        barrier(commands)
        rows = vk.VkBufferImageCopy(16, 9, 0, (1, 0, 0, 1), (0, 0, 0), (5, 4, 1))
        vk.vkCmdCopyBufferToImage(commands, self.colours.handle, picture, GENERAL, 1, [rows])
        barrier(commands)
        return picture

    def samplers(self, commands):
        picture, texels = self._picture(commands), vk.VK_FORMAT_R8G8B8A8_UNORM
        views = [self.view(picture, texels, vk.VK_IMAGE_VIEW_TYPE_2D, swizzle=(each, 0, 0, 0)) for each in (0, 5)]
        linear = self.create("Sampler", magFilter=1, minFilter=1, addressModeU=1, addressModeV=2)
        bordered = self.create("Sampler", addressModeU=3, addressModeV=3, borderColor=4)
        layout = self.set_layout(STORAGE, COMBINED, SAMPLED, SAMPLER)
        images = (COMBINED, seen(views[0], linear)), (SAMPLED, seen(views[1])), (SAMPLER, seen(sampler=bordered))
        bound = self.descriptor_set(layout, self.result("samplers"), *images)
        bind(commands, self.pipeline("sampling", shader(SAMPLING), layout), bound)
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def storage_images(self, commands):
        half, whole, pair = vk.VK_FORMAT_R16G16B16A16_SFLOAT, vk.VK_FORMAT_R32_SINT, vk.VK_FORMAT_R32G32_SFLOAT
        volume, line = self.image(commands, half, 3, (4, 4, 4)), self.image(commands, whole, 1, (5, 1, 1))
        layers = self.image(commands, pair, 2, (8, 4, 1), layers=3)
        barrier(commands)
        for image, colour, first, count in ((line, {"int32": [-9] * 4}, 0, 1), (layers, {"float32": [0.25] * 4}, 1, 2)):
            where = ffi.new("VkImageSubresourceRange*", (1, 0, 1, first, count))
            vk.lib.vkCmdClearColorImage(commands, image, GENERAL, ffi.new("VkClearColorValue*", colour), 1, where)
        views = (
            self.view(volume, half, vk.VK_IMAGE_VIEW_TYPE_3D),
            self.view(line, whole, vk.VK_IMAGE_VIEW_TYPE_1D),
            self.view(layers, pair, vk.VK_IMAGE_VIEW_TYPE_2D_ARRAY, first_layer=1, layers=2),
        )
        layout = self.set_layout(STORAGE, IMAGE, IMAGE, IMAGE)
        bound = self.descriptor_set(layout, self.result("storage_images"), *((IMAGE, seen(each)) for each in views))
        pipeline = self.pipeline("storing", shader(STORING), layout, push_bytes=4)
        for reads in (0, 1):
            barrier(commands)
            bind(commands, pipeline, bound, push=struct.pack("i", reads))
            vk.vkCmdDispatch(commands, 2, 1, 1)

    def image_copies(self, commands):
        picture, words = self._picture(commands), self.image(commands, vk.VK_FORMAT_R32_UINT, 2, (8, 8, 1))
        layer, whole = (1, 0, 0, 1), ffi.new("VkImageSubresourceRange*", (1, 0, 1, 0, 1))
        barrier(commands)
        vk.lib.vkCmdClearColorImage(commands, words, GENERAL, ffi.new("VkClearColorValue*", {"uint32": [77]}), 1, whole)
        barrier(commands)
        box = vk.VkImageCopy(layer, (1, 1, 0), layer, (2, 4, 0), (4, 3, 1))
        vk.vkCmdCopyImage(commands, picture, GENERAL, words, GENERAL, 1, [box])
        barrier(commands)
        rows = vk.VkBufferImageCopy(self.place("image_copies"), 0, 0, layer, (0, 0, 0), (8, 8, 1))
        vk.vkCmdCopyImageToBuffer(commands, words, GENERAL, self.results.handle, 1, [rows])

    def texel_buffers(self, commands):
        sides = (
            (STORED_TEXELS, self.results, vk.VK_FORMAT_R32_SFLOAT, self.place("texel_buffers")),
            (TEXELS, self.colours, vk.VK_FORMAT_R8G8B8A8_SNORM, PLACE),
        )
        views = [
            (
                kind,
                {
                    "pTexelBufferView": [
                        self.create("BufferView", buffer=of.handle, format=texels, offset=at, range=PLACE)
                    ]
                },
            )
            for kind, of, texels, at in sides
        ]
        layout = self.set_layout(STORED_TEXELS, TEXELS)
        bind(commands, self.pipeline("texels", shader(TEXEL_BUFFERS), layout), self.descriptor_set(layout, *views))
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def addresses(self, commands):
        table = self.buffer("table", self._shared, 3 * PAGE, 8, np.uint64([self.address(self.x) + PLACE]))
        push = struct.pack("2Q", self.address(table), self.address(self.results) + self.place("addresses"))
        bind(commands, self.pipeline("addresses", shader(ADDRESSES), push_bytes=16), push=push)
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def subgroups(self, commands):
        sizes = vk.VkPhysicalDeviceSubgroupSizeControlProperties()
        properties = vk.VkPhysicalDeviceProperties2(pNext=sizes)
        vk.vkGetPhysicalDeviceProperties2(self.physical, ffi.addressof(properties))
        one = self.set_layout(STORAGE)
        pipeline = self.pipeline("subgroups", shader(SUBGROUPS), one, subgroup_size=sizes.minSubgroupSize)
        bind(commands, pipeline, self.descriptor_set(one, self.result("subgroups")))
        vk.vkCmdDispatch(commands, 2, 1, 1)

    def second_submit(self, commands):
        """On a new input, in memory that earlier work has read."""
        self.x.bytes[:PLACE] = np.arange(64, dtype=np.float32).view(np.uint8)
        self.bind_affine(commands, self.result("second_submit"), self.x.range(), 8)
        vk.vkCmdDispatch(commands, 2, 1, 1)


def main():
    with Program() as program:
        for parts in (PARTS[:-1], PARTS[-1:]):
            with program.submitting() as commands:
                for part in parts:
                    getattr(program, part)(commands)
                    barrier(commands)
        results = program.results.bytes.view(np.uint32).reshape(len(PARTS), -1).copy()
    np.savez(sys.argv[1], **dict(zip(PARTS, results, strict=True)))


if __name__ == "__main__":
    main()
