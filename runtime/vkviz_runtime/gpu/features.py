"""The optional features that shaders may use: ask a device for them, and switch them on."""

from collections.abc import Collection
from typing import Any

from vkviz_runtime.gpu.api import Handle, ffi, vk

_CORE = """
    robustBufferAccess shaderFloat64 shaderInt64 shaderInt16
    shaderStorageImageReadWithoutFormat shaderStorageImageWriteWithoutFormat
"""
# By struct: the extension that brings it, and its members.
_EXTENDED = {
    "VkPhysicalDevice16BitStorageFeatures": (None, "storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess"),
    "VkPhysicalDevice8BitStorageFeatures": (
        "VK_KHR_8bit_storage",
        "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess",
    ),
    "VkPhysicalDeviceShaderFloat16Int8Features": ("VK_KHR_shader_float16_int8", "shaderFloat16 shaderInt8"),
    "VkPhysicalDeviceShaderClockFeaturesKHR": ("VK_KHR_shader_clock", "shaderSubgroupClock"),
    "VkPhysicalDeviceImageRobustnessFeatures": ("VK_EXT_image_robustness", "robustImageAccess"),
}
GUARDS = frozenset({"robustBufferAccess", "robustImageAccess"})  # stray accesses do no harm, and all others cost more
EXTENSIONS = frozenset(extension for extension, _ in _EXTENDED.values() if extension)


class FeatureChain:
    """Linked structs with the `enabled` features set. It keeps them alive."""

    def __init__(self, extensions: Collection[str], enabled: Collection[str] = ()) -> None:
        self._structs: list[tuple[Any, list[str]]] = []
        previous = None
        for kind, (extension, members) in _EXTENDED.items():
            if extension is None or extension in extensions:
                previous = getattr(vk, kind)(pNext=previous)
                self._structs.append((previous, members.split()))
        self.first = vk.VkPhysicalDeviceFeatures2(pNext=previous)
        self._structs.append((self.first.features, _CORE.split()))
        for struct, names in self._structs:
            for name in names:
                setattr(struct, name, name in enabled)

    def supported_by(self, device: Handle) -> tuple[str, ...]:
        vk.vkGetPhysicalDeviceFeatures2(device, ffi.addressof(self.first))
        return tuple(name for struct, names in self._structs for name in names if getattr(struct, name))
