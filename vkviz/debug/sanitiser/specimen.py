"""A dispatch with the memory that it starts from, so that it can be interpreted again and again."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from vkviz_runtime.interpreter.resources import HostResource
from vkviz_runtime.spirv.lines import spirv_with_lines
from vkviz_runtime.spirv.module import Module, module_of
from vkviz_runtime.spirv.reflection import reflect
from vkviz_runtime.tensor import Array, Extents, Storage, Tensor, ceil_div
from vkviz_runtime.trace.commands import Binding, Dispatch, Shader
from vkviz_runtime.trace.replay import Replay
from vkviz_runtime.trace.trace import Resource


@dataclass(frozen=True, eq=False)
class Specimen:
    dispatch: Dispatch  # a direct one
    index: int  # its place in its trace
    resources: Mapping[str, Resource]
    contents: Mapping[str, Sequence[tuple[Array, int]]]  # raw, each with its offset; all else is zero
    tensors: Mapping[str, Tensor] = field(default_factory=dict)  # in its images, if a model says so
    is_cropped: bool = False  # its images end with their tensors, where the real ones may go on
    first_group: Extents = (0, 0, 0)

    def memory(self, earlier: Mapping[str, HostResource] | None = None) -> dict[str, HostResource]:
        """What is only read is shared with an earlier run's."""
        written = {each.resource for each in self.dispatch.accesses if each.writes}
        memory = {name: each for name, each in (earlier or {}).items() if name not in written}
        for name in self.resources.keys() - memory.keys():
            memory[name] = HostResource(self.resources[name])
            for content, offset in self.contents.get(name, ()):
                memory[name].write(content, offset)
        return memory

    @property
    def module(self) -> Module:
        return module_of(spirv_with_lines(self.dispatch.shader))

    @cached_property
    def data_lanes(self) -> dict[str, Array]:
        """For each image that holds a tensor, which of its raw numbers are no padding."""
        lanes = {name: np.zeros(self.resources[name].raw_shape, bool) for name in self.tensors}
        for name, tensor in self.tensors.items():
            own = tensor.layout.pack(np.ones(tensor.shape, bool))
            lanes[name][tuple(map(slice, own.shape))] = own
        return lanes


def as_bound(replay: Replay, index: int) -> Specimen:
    """Each binding has the range that the trace gives it."""
    dispatch, resources = replay.trace.dispatches[index], replay.trace.resources
    contents = defaultdict(list)
    for resource, offset, size in {(each.resource, each.offset, each.size) for each in dispatch.accesses}:
        place = dispatch.accesses[0]._replace(resource=resource, offset=offset, size=size)
        contents[resource].append((replay.read_before(index, place), offset))
    first, counts = dispatch.group_ranges[0] if dispatch.group_ranges else ((0, 0, 0), dispatch.groups)
    if dispatch.indirect:
        counts = replay.read_before(index, dispatch.accesses[-1]).view(np.uint32).tolist()
    x, y, z = (count * size for count, size in zip(counts, dispatch.local_size, strict=True))
    bindings = tuple(_sized(each, resources[each.resource].nbytes - each.offset) for each in dispatch.bindings)
    direct = dataclasses.replace(dispatch, bindings=bindings, global_size=(x, y, z), group_ranges=None, indirect=None)
    return Specimen(direct, index, {name: resources[name] for name in contents}, contents, first_group=first)


def as_tensors(replay: Replay, index: int) -> Specimen:
    """Each binding ends with its tensor, although a model's storage has room for its largest shapes."""
    trace, dispatch = replay.trace, replay.trace.dispatches[index]
    values = {each.resource: each.value for each in dispatch.bindings if each.value in trace.values}
    tensors = {name: trace.values[value].tensor for name, value in values.items()}
    resources = {each.resource: trace.resources[each.resource] for each in dispatch.bindings}
    resources |= {name: Resource.holding(tensor) for name, tensor in tensors.items()}
    inputs = {each.resource: each.value for each in dispatch.bindings if not each.writes and each.resource in tensors}
    raw, strides = replay.read_raw(list(inputs.values())), _strides(dispatch.shader)
    contents = {name: [(raw[value], 0)] for name, value in inputs.items()}
    bindings = []
    for each in dispatch.bindings:
        if each.reads and each.resource not in contents:
            own = tuple(map(slice, resources[each.resource].raw_shape))
            contents[each.resource] = [(replay.read_before(index, each)[own], 0)]
        stride = strides.get(each.number, 1)  # a last vec4 may be loaded or stored whole
        bindings.append(_sized(each, ceil_div(resources[each.resource].nbytes, stride) * stride))
    images = {name: tensor for name, tensor in tensors.items() if tensor.layout.storage is not Storage.BUFFER}
    sized = dataclasses.replace(dispatch, bindings=tuple(bindings))
    return Specimen(sized, index, resources, contents, images, is_cropped=True)


@lru_cache(maxsize=64)
def _strides(shader: Shader) -> dict[int, int]:
    """By binding: the bytes of the largest item as which it is declared."""
    descriptors = reflect(module_of(spirv_with_lines(shader)), entry_point=shader.entry_point).descriptors
    return {each.binding: each.stride for each in sorted(descriptors, key=lambda each: each.stride)}


def _sized(binding: Binding, size: int) -> Binding:
    return binding._replace(size=size) if binding.size is None else binding
