"""One call of the model in a capture: where each tensor lies, and which commands are each node's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vkviz.executorch.linking.stages import Task
from vkviz.executorch.linking.work import Link
from vkviz_runtime.plan.inference import Inference
from vkviz_runtime.tensor import Array


class Staged(NamedTuple):
    """A tensor in a staging buffer."""

    link: Link
    dim_order: tuple[int, ...]

    def on_host(self, raw: Array) -> Array:
        """As the method sees those bytes."""
        array, order = self.link.unpacked(raw), self.dim_order
        if len(order) != array.ndim:
            return array
        return array.reshape([array.shape[dim] for dim in order]).transpose(np.argsort(order).tolist())


class Stretch(NamedTuple):
    """The commands of one stage."""

    task: Task
    name: str
    commands: range


@dataclass(eq=False)
class Call:
    commands: range
    instance: object  # the same for the calls of one loaded method, which share its state
    inference: Inference  # also past the nodes that vkviz has no shape rule for
    inputs: Mapping[str, Array]  # zeros for those that are `lacking`
    lacking: list[str]  # the inputs that only the CPU read
    uploads: Mapping[str, Array]  # as the host gave them
    downloads: dict[str, Staged] = field(default_factory=dict)
    stretches: list[Stretch] = field(default_factory=list)  # in running order
    links: dict[str, Link] = field(default_factory=dict)  # a tensor that two delegates hold has the first one's
    unlinked: list[str] = field(default_factory=list)  # tensors of its delegates that something reads
    misfits: list[str] = field(default_factory=list)  # the nodes at which the commands do not follow the file
    has_weights: dict[str, bool] = field(default_factory=dict)  # by node, if it shows: whether they are the file's

    @cached_property
    def on_device(self) -> dict[str, Link]:
        """With the staging buffers of its downloads."""
        return self.links | {each.link.tensor.name: each.link for each in self.downloads.values()}

    @property
    def other_weights(self) -> list[str]:
        return [node for node, is_so in self.has_weights.items() if not is_so]
