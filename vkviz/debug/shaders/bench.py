"""Run a user's dispatch on private copies with guard margins, where a stray access harms nothing and shows."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vkviz.debug.group_writers import GroupRanges, Writers, bits, writers
from vkviz.debug.session import Session
from vkviz_runtime.kernel.user_dispatch import UserKernel
from vkviz_runtime.names import Derived
from vkviz_runtime.tensor import Array, Extents, Storage, Tensor, ceil_div
from vkviz_runtime.trace.commands import Binding, Dispatch
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.replay import Variant
from vkviz_runtime.trace.trace import Resource

# A byte to fill results with. The first is a NaN in any float; the second is so small that any sum changes it.
LOUD, QUIET = 0xFF, 0x11
_MARGIN_ELEMENTS, _MARGIN_TEXELS = 4096, 2


class Guarded(NamedTuple):
    """A tensor's private copy. Raw arrays of it include the margin."""

    binding: Binding
    tensor: Tensor
    resource: Resource
    own: tuple[slice, ...]  # the part that a shader may touch: the tensor and its padding

    def filled(self, byte: int) -> Array:
        return np.full(self.resource.nbytes, byte, np.uint8).view(self.resource.dtype).reshape(self.resource.raw_shape)

    def with_margin(self, raw: Array, margin: float) -> Array:
        whole = np.full(self.resource.raw_shape, margin, raw.dtype)
        whole[self.own] = 0
        whole[tuple(map(slice, raw.shape))] = raw
        return whole

    def used(self, whole: Array) -> Array:
        return whole[tuple(map(slice, Resource.holding(self.tensor).raw_shape))]

    def elements(self, whole: Array) -> Array:
        return self.tensor.layout.unpack(self.used(whole), self.tensor.shape)

    def beyond(self, mask: Array) -> Array:
        outside = mask.copy()
        outside[self.own] = False
        return outside


class ShaderBench:
    def __init__(self, session: Session, index: int) -> None:
        plan, self._runner = session.plan, session.replay
        kernel, self.dispatch = plan.kernels[index], plan.dispatches[index]
        assert isinstance(kernel, UserKernel)
        self.kernel = kernel
        strides = {slot.binding: slot.stride for slot in kernel.module.interface.descriptors}
        copies = [
            _guarded(each, plan.trace.values[each.value].tensor, strides[each.number], session.device.limits)
            for each in self.dispatch.bindings
        ]
        self.results = [each for each in copies if each.binding.writes]
        self.inputs = [each for each in copies if not each.binding.writes]
        self._raw_inputs = self._runner.read_raw([each.tensor.name for each in self.inputs])
        self._resources = {each.binding.resource: each.resource for each in copies}
        self._private = dataclasses.replace(self.dispatch, bindings=tuple(each.binding for each in copies))

    def run(
        self, fill: int = QUIET, groups: GroupRanges | None = None, margins: Mapping[str, float] | None = None
    ) -> dict[str, Array]:
        """The raw results by tensor. `margins` holds what lies beyond an input, if not zeros."""
        raw = self.run_variant(dataclasses.replace(self._private, group_ranges=groups), {}, fill, margins or {})
        return {each.tensor.name: raw[each.binding.resource] for each in self.results}

    def run_variant(
        self, dispatch: Dispatch, more: Mapping[str, Resource], fill: int, margins: Mapping[str, float]
    ) -> dict[str, Array]:
        """The raw results by resource. `more` holds further ones, which start as zeros."""
        written = {each.binding.resource: each.resource for each in self.results} | dict(more)
        contents = {each.binding.resource: each.filled(fill) for each in self.results}
        contents |= {name: np.zeros(each.raw_shape, each.dtype) for name, each in more.items()}
        for each in self.inputs:
            name = each.tensor.name
            contents[each.binding.resource] = each.with_margin(self._raw_inputs[name], margins.get(name, 0))
        variant = Variant(self._runner.reached, [dispatch], self._resources | written, contents)
        return self._runner.try_out(variant, written)[1]

    def private(self, dispatch: Dispatch) -> Dispatch:
        """A variant of the dispatch, with the copies bound in place of the tensors."""
        copies = {each.number: each for each in self._private.bindings}
        return dataclasses.replace(
            dispatch, bindings=tuple(copies.get(each.number, each) for each in dispatch.bindings)
        )

    def written_by(self, groups: GroupRanges | None) -> dict[str, Array]:
        raw = self.run(groups=groups)
        return {each.tensor.name: bits(raw[each.tensor.name]) != bits(each.filled(QUIET)) for each in self.results}

    def writers(self) -> dict[str, Writers]:
        return writers(self.dispatch.groups, self.written_by)


def first_groups(counts: Extents, number: int) -> GroupRanges:
    """The groups before this number."""
    x, y, _ = counts
    planes, rows, rest = number // (x * y), number // x % y, number % x
    ranges = (((0, 0, 0), (x, y, planes)), ((0, 0, planes), (x, rows, 1)), ((0, rows, planes), (rest, 1, 1)))
    return tuple(each for each in ranges if 0 not in each[1])


def _guarded(binding: Binding, tensor: Tensor, stride: int, limits: Limits) -> Guarded:
    used = Resource.holding(tensor)
    width, height, depth = used.extents
    if used.storage is Storage.BUFFER:
        unit = used.dtype.itemsize
        own_bytes = ceil_div(used.nbytes, stride) * stride  # a last vec4 may be stored whole
        own: tuple[slice, ...] = (slice(ceil_div(own_bytes, unit)),)
        extents = max(min(width + _MARGIN_ELEMENTS, limits.buffer_bytes // unit), width), 1, 1
    else:
        is_flat = used.storage is Storage.TEXTURE2D
        own, largest = tuple(map(slice, used.raw_shape)), limits.image_2d if is_flat else limits.image_3d
        x, y, z = (min(size + _MARGIN_TEXELS, largest) for size in (width, height, depth))
        extents = x, y, 1 if is_flat else z
    private = binding._replace(resource=Derived("", f"guarded{binding.number}"))
    return Guarded(private, tensor, used._replace(extents=extents), own)
