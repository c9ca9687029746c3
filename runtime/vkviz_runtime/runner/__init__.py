"""Carry out Plans: on a Vulkan device, or in NumPy as the reference."""

from vkviz_runtime.runner.base import Runner
from vkviz_runtime.runner.device import DeviceRunner
from vkviz_runtime.runner.recorded import RecordedRunner
from vkviz_runtime.runner.reference import ReferenceRunner

__all__ = ["DeviceRunner", "RecordedRunner", "ReferenceRunner", "Runner"]
