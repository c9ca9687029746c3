"""Where a call's time goes, and how near each dispatch comes to what the device can do."""

from vkviz.debug.profiling.costs import Cost, dispatch_cost, node_cost
from vkviz.debug.profiling.peaks import Peaks, device_peaks
from vkviz.debug.profiling.timing import Profile, profile, profile_of

__all__ = ["Cost", "Peaks", "Profile", "device_peaks", "dispatch_cost", "node_cost", "profile", "profile_of"]
