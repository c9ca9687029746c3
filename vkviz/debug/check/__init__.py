"""What would fail on a device or in ExecuTorch, found without running anything."""

from vkviz.debug.check.captured import check_capture
from vkviz.debug.check.checking import check, coverage
from vkviz.debug.check.limits import Excess, dispatch_excesses
from vkviz.debug.check.targets import Target, find_target, target_names

__all__ = ["Excess", "Target", "check", "check_capture", "coverage", "dispatch_excesses", "find_target", "target_names"]
