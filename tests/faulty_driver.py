"""Stand between vkviz and the real driver, to make calls fail and to count what is alive."""

import sys
import threading
from collections import Counter

import vulkan as vk

from vkviz_runtime.gpu import local  # noqa: F401, so that every module that calls the driver is loaded

OUT_OF_DEVICE_MEMORY, DEVICE_LOST = -2, -4

_REAL = vk.lib
_MAKERS = ("vkCreate", "vkAllocateMemory", "vkAllocateCommandBuffers")
_DESTROYERS = ("vkDestroy", "vkFree")
_CAN_FAIL = (*_MAKERS, "vkAllocate", "vkBind", "vkMap", "vkBegin", "vkEnd", "vkReset", "vkGetQueryPoolResults")
_CAN_LOSE_DEVICE = ("vkQueueSubmit", "vkWaitForFences", "vkCreateDevice", "vkGetQueryPoolResults")


class FaultyDriver:
    def __init__(self, monkeypatch):
        self.calls = []  # the names of those that can fail
        self.failure = lambda name, number: None  # a VkResult to return in place of that call
        self.heap_bytes = float("inf")
        self.live_objects = 0
        self._allocated, self._counts, self._lock = {}, Counter(), threading.Lock()
        for name, module in list(sys.modules.items()):
            if name.startswith(("vulkan", "vkviz_runtime.gpu")) and getattr(module, "lib", None) is _REAL:
                monkeypatch.setattr(module, "lib", self)

    @property
    def allocated_bytes(self):
        return sum(self._allocated.values())

    def fail_once(self, call, number, result):
        """At that call's `number`th use from now on, counted from 0."""
        self._counts.clear()
        self.failure = lambda *this: result if this == (call, number) else None

    def lose_device(self):
        self.failure = lambda name, _: DEVICE_LOST if name in _CAN_LOSE_DEVICE else None

    def mend(self):
        self.failure = lambda name, number: None

    def __getattr__(self, name):
        real = getattr(_REAL, name)
        if not name.startswith(_CAN_FAIL + _CAN_LOSE_DEVICE + _DESTROYERS) or "Instance" in name:
            return real

        def call(*arguments):
            with self._lock:
                return self._refusal(name, arguments) or self._counted(name, arguments, real(*arguments))

        setattr(self, name, vk.ffi.callback(vk.ffi.typeof(real), call))  # the binding wants a C function
        return getattr(self, name)

    def _refusal(self, name, arguments):
        if name.startswith(_DESTROYERS):
            return None
        self.calls.append(name)
        self._counts[name] += 1
        if name == "vkAllocateMemory" and self.allocated_bytes + arguments[1].allocationSize > self.heap_bytes:
            return OUT_OF_DEVICE_MEMORY
        return self.failure(name, self._counts[name] - 1)

    def _counted(self, name, arguments, result):
        self.live_objects += name.startswith(_MAKERS) - name.startswith(_DESTROYERS)
        if name == "vkAllocateMemory":
            self._allocated[arguments[3][0]] = arguments[1].allocationSize
        elif name == "vkFreeMemory":
            del self._allocated[arguments[1]]
        return result


def results_of(call):
    """With which a call can fail."""
    return [OUT_OF_DEVICE_MEMORY, *[DEVICE_LOST] * (call in _CAN_LOSE_DEVICE)]
