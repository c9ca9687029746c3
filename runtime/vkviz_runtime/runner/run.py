"""A Run: the tensors of one run, wherever they come from, and what else can be done with them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.trace.executor import DeviceInfo
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.replay import Replay


class Kernels(StrEnum):
    VKVIZ = "vkviz"  # on a Vulkan device, but for the nodes that have a user's shader
    REFERENCE = "reference"
    TRACE = "trace"  # those of a capture or another given trace, on a Vulkan device
    OTHER = "other"  # another runtime's, or unknown


class Run(ABC):
    """A caller goes by what a run states here, and never by its class. A position is a count of commands."""

    title = "this run"  # a noun, for messages
    device: DeviceInfo
    kernels: Kernels
    replay: Replay | None = None  # if its commands run here, so that they can be timed, varied and run again
    is_recorded = False  # it was made elsewhere, and takes no edit or override
    follows_plan = True  # else its maker knew nothing of the plan, and only the digits tell how it stored a tensor
    shows_texels = False

    @property
    def is_reference(self) -> bool:
        """Whether the reference computes it here and now. A dump of the reference is a recording like any other."""
        return self.kernels is Kernels.REFERENCE and not self.is_recorded

    def holds(self, name: str) -> bool:
        """A recording may lack any tensor."""
        return True

    @abstractmethod
    def read(self, names: Sequence[str]) -> dict[str, Array]:
        """Tensors as they were when written."""

    def read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        """The texels or buffer elements that these tensors use, as they lie on the device."""
        raise InputError(f"{self.device.name} shows no texels; choose a Vulkan device")

    def read_allocation(self, name: str) -> Array:
        """As `read_raw`, with any room beyond the tensor's current size."""
        return self.read_raw([name])[name]

    @abstractmethod
    def tensors(self, position: int) -> Mapping[str, Array]:
        """All that it has to show at a position. Each is read when it is looked up."""

    def health(self, position: int) -> dict[str, Health]:
        return {name: Health.of(array) for name, array in self.tensors(position).items()}

    def seek(self, position: int) -> None:
        """Make the tensors what they are at a position, unless they can be read at any."""

    def close(self) -> None:
        """Let go of the device, if it has one."""


@dataclass(eq=False)
class Recording(Run):
    """Tensors that are at hand: a dump's, a file's, or those that a user's runner gave."""

    title: str = field()
    arrays: Mapping[str, Array]  # as the device held them
    given: Mapping[str, Array] = field(default_factory=dict)  # the inputs, before the device narrowed them
    device: DeviceInfo = DeviceInfo(-1, "an unknown device", "", "", "", 0, Limits())  # noqa: RUF009
    kernels: Kernels = Kernels.OTHER
    follows_plan: bool = True
    is_recorded = True

    def holds(self, name: str) -> bool:
        return name in self.arrays

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        if lacking := [name for name in names if not self.holds(name)]:
            raise InputError(f"{self.title} does not hold {lacking[0]}")
        return {name: np.array(self.arrays[name]) for name in names}

    def tensors(self, position: int) -> Mapping[str, Array]:
        return self.arrays
