"""Runs: of a plan on a Vulkan device or in NumPy, of a bare trace, and those that were recorded elsewhere."""

from vkviz_runtime.runner.base import Runner
from vkviz_runtime.runner.device import DeviceRunner
from vkviz_runtime.runner.recorded import RecordedRunner
from vkviz_runtime.runner.reference import ReferenceRunner

__all__ = ["DeviceRunner", "RecordedRunner", "ReferenceRunner", "Runner"]
