"""Just enough Vulkan for the small programs beside this file. They are to be recorded, so they use nothing of vkviz."""

import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import vulkan as vk

ffi, lib = vk.ffi, vk.lib
COMPUTE, POINT = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_BIND_POINT_COMPUTE
GENERAL = vk.VK_IMAGE_LAYOUT_GENERAL
SAMPLER, COMBINED, SAMPLED, IMAGE, TEXELS, STORED_TEXELS, UNIFORM, STORAGE, DYNAMIC_UNIFORM, DYNAMIC_STORAGE = range(10)
_ANY_BUFFER_USE, _ADDRESSED = 0x13F, 0x20000
_ANY_IMAGE_USE = 0xF


class Memory(NamedTuple):
    handle: object
    mapped: np.ndarray


class Buffer(NamedTuple):
    handle: object
    bytes: np.ndarray

    def range(self, offset=0, size=None):
        return {"pBufferInfo": [vk.VkDescriptorBufferInfo(self.handle, offset, size or len(self.bytes) - offset)]}


class Pipeline(NamedTuple):
    handle: object
    layout: object


def compiled(source, *options, folder=None):
    """`source` is GLSL, or with a `folder` the name of a file there."""
    command = ["glslc", "-fshader-stage=compute", "--target-env=vulkan1.1", *options, source if folder else "-", "-o-"]
    return subprocess.run(command, input=source.encode(), cwd=folder, stdout=subprocess.PIPE, check=True).stdout


class Gpu(ExitStack):
    """The best device, with what `features` and `extensions` ask for."""

    def __init__(self, features=None, extensions=()):
        super().__init__()
        application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 3, 0))
        info = vk.VkInstanceCreateInfo(pApplicationInfo=application, ppEnabledExtensionNames=["VK_EXT_debug_utils"])
        self.instance = vk.vkCreateInstance(info, None)
        self.callback(vk.vkDestroyInstance, self.instance, None)
        self.physical = min(
            vk.vkEnumeratePhysicalDevices(self.instance),
            key=lambda each: vk.vkGetPhysicalDeviceProperties(each).deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU,
        )
        queue = vk.VkDeviceQueueCreateInfo(pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=features, pQueueCreateInfos=[queue], ppEnabledExtensionNames=list(extensions)
        )
        self.device = vk.vkCreateDevice(self.physical, info, None)
        self.callback(vk.vkDestroyDevice, self.device, None)
        self._has_addresses = features is not None
        self._queue = vk.vkGetDeviceQueue(self.device, 0, 0)
        self._commands = self.create("CommandPool")
        sizes = [vk.VkDescriptorPoolSize(kind, 64) for kind in range(10)]
        self._sets = self.create("DescriptorPool", maxSets=64, pPoolSizes=sizes)

    def create(self, kind, **members):
        handle = getattr(vk, f"vkCreate{kind}")(self.device, getattr(vk, f"Vk{kind}CreateInfo")(**members), None)
        self.callback(getattr(vk, f"vkDestroy{kind}"), self.device, handle, None)
        return handle

    def function(self, name):
        return ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(self.instance, name.encode()))

    def named(self, handle, kind, name):
        number = int(ffi.cast("uint64_t", handle))
        info = vk.VkDebugUtilsObjectNameInfoEXT(objectType=kind, objectHandle=number, pObjectName=name)
        self.function("vkSetDebugUtilsObjectNameEXT")(self.device, ffi.addressof(info))
        return handle

    def _allocate(self, size, allowed, wanted):
        offered = vk.vkGetPhysicalDeviceMemoryProperties(self.physical).memoryTypes
        kind = next(at for at in range(32) if allowed >> at & 1 and offered[at].propertyFlags & wanted == wanted)
        flags = vk.VkMemoryAllocateFlagsInfo(flags=2) if self._has_addresses else None
        info = vk.VkMemoryAllocateInfo(pNext=flags, allocationSize=size, memoryTypeIndex=kind)
        memory = vk.vkAllocateMemory(self.device, info, None)
        self.callback(vk.vkFreeMemory, self.device, memory, None)
        return memory

    def memory(self, size):
        """That the host sees, until it is unmapped at the end."""
        memory = self._allocate(
            size, -1, vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
        )
        self.callback(vk.vkUnmapMemory, self.device, memory)
        return Memory(memory, np.frombuffer(vk.vkMapMemory(self.device, memory, 0, size, 0), np.uint8))

    def buffer(self, name, memory, offset, size, content=None):
        """`offset` is a multiple of the page size, which the layer makes every buffer's alignment."""
        handle = self.create("Buffer", size=size, usage=_ANY_BUFFER_USE | (_ADDRESSED if self._has_addresses else 0))
        vk.vkGetBufferMemoryRequirements(self.device, handle)
        vk.vkBindBufferMemory(self.device, handle, memory.handle, offset)
        if content is not None:
            memory.mapped[offset : offset + content.nbytes] = content.reshape(-1).view(np.uint8)
        return Buffer(self.named(handle, vk.VK_OBJECT_TYPE_BUFFER, name), memory.mapped[offset : offset + size])

    def address(self, buffer):
        info = vk.VkBufferDeviceAddressInfo(buffer=buffer.handle)
        return self.function("vkGetBufferDeviceAddress")(self.device, ffi.addressof(info))

    def image(self, commands, texels, dims, extent, layers=1):
        """In the general layout, once these commands have run."""
        image = self.create(
            "Image",
            imageType=dims - 1,
            format=texels,
            extent=extent,
            mipLevels=1,
            arrayLayers=layers,
            samples=1,
            usage=_ANY_IMAGE_USE,
        )
        needs = vk.vkGetImageMemoryRequirements(self.device, image)
        vk.vkBindImageMemory(self.device, image, self._allocate(needs.size, needs.memoryTypeBits, 0), 0)
        change = vk.VkImageMemoryBarrier(newLayout=GENERAL, image=image, subresourceRange=(1, 0, 1, 0, layers))
        stages = vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
        vk.vkCmdPipelineBarrier(commands, stages, stages, 0, 0, None, 0, None, 1, [change])
        return image

    def view(self, image, texels, kind, first_layer=0, layers=1, swizzle=(0, 0, 0, 0)):
        where = (1, 0, 1, first_layer, layers)
        return self.create(
            "ImageView", image=image, viewType=kind, format=texels, components=swizzle, subresourceRange=where
        )

    def set_layout(self, *kinds, is_pushed=False):
        """Each binding is a type, or a type and a count."""
        counted = [each if isinstance(each, tuple) else (each, 1) for each in kinds]
        bindings = [vk.VkDescriptorSetLayoutBinding(at, *each, COMPUTE) for at, each in enumerate(counted)]
        return self.create("DescriptorSetLayout", flags=int(is_pushed), pBindings=bindings)

    def descriptor_set(self, layout, *descriptors):
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=self._sets, pSetLayouts=[layout])
        made = vk.vkAllocateDescriptorSets(self.device, info)[0]
        if descriptors:
            vk.vkUpdateDescriptorSets(self.device, len(descriptors), writes(made, *descriptors), 0, None)
        return made

    def pipeline(self, name, spirv, *set_layouts, push_bytes=0, constants=(), subgroup_size=None):
        pushed = [vk.VkPushConstantRange(COMPUTE, 0, push_bytes)] if push_bytes else None
        layout = self.create("PipelineLayout", pSetLayouts=list(set_layouts) or None, pPushConstantRanges=pushed)
        words = np.array(constants, np.uint32)
        entries = [vk.VkSpecializationMapEntry(at, 4 * at, 4) for at in range(len(words))]
        values = vk.VkSpecializationInfo(pMapEntries=entries, dataSize=words.nbytes, pData=ffi.from_buffer(words))
        size = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=subgroup_size)
        stage = vk.VkPipelineShaderStageCreateInfo(
            pNext=size if subgroup_size else None,
            stage=COMPUTE,
            module=self.create("ShaderModule", codeSize=len(spirv), pCode=spirv),
            pName="main",
            pSpecializationInfo=values if entries else None,
        )
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
        handle = vk.vkCreateComputePipelines(self.device, vk.VK_NULL_HANDLE, 1, [info], None)[0]
        self.callback(vk.vkDestroyPipeline, self.device, handle, None)
        return Pipeline(self.named(handle, vk.VK_OBJECT_TYPE_PIPELINE, name), layout)

    @contextmanager
    def recording(self, is_secondary=False):
        info = vk.VkCommandBufferAllocateInfo(commandPool=self._commands, level=int(is_secondary), commandBufferCount=1)
        commands, inherited = vk.vkAllocateCommandBuffers(self.device, info)[0], vk.VkCommandBufferInheritanceInfo()
        vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo(pInheritanceInfo=inherited))
        yield commands
        vk.vkEndCommandBuffer(commands)

    @contextmanager
    def submitting(self):
        """The host has waited for the commands when it goes on."""
        with self.recording() as commands:
            barrier(commands)
            yield commands
            barrier(commands, vk.VK_PIPELINE_STAGE_HOST_BIT)
        vk.vkQueueSubmit(self._queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], vk.VK_NULL_HANDLE)
        vk.vkQueueWaitIdle(self._queue)


def writes(target, *descriptors):
    """For each binding in order, its type and the member of VkWriteDescriptorSet that lists its descriptors."""
    return [
        vk.VkWriteDescriptorSet(
            dstSet=target, dstBinding=at, descriptorType=kind, descriptorCount=len(*listed.values()), **listed
        )
        for at, (kind, listed) in enumerate(descriptors)
    ]


def seen(view=None, sampler=None):
    return {"pImageInfo": [vk.VkDescriptorImageInfo(sampler, view, GENERAL)]}


def barrier(commands, before=vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT):
    written, used = vk.VK_ACCESS_MEMORY_WRITE_BIT, vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT
    memory = vk.VkMemoryBarrier(srcAccessMask=written, dstAccessMask=used)
    vk.vkCmdPipelineBarrier(commands, vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, before, 0, 1, [memory], 0, None, 0, None)


def bind(commands, pipeline, *sets, offsets=(), push=b""):
    vk.vkCmdBindPipeline(commands, POINT, pipeline.handle)
    if sets:
        arrays = len(sets), list(sets), len(offsets), list(offsets) or None
        vk.vkCmdBindDescriptorSets(commands, POINT, pipeline.layout, 0, *arrays)
    if push:
        vk.vkCmdPushConstants(commands, pipeline.layout, COMPUTE, 0, len(push), ffi.from_buffer(push))
