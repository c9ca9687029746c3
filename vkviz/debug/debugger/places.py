"""From a tensor's elements to the bytes that an interpreted shader sees, and back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vkviz.debug.session import Session
from vkviz_runtime.tensor import Array, Tensor
from vkviz_runtime.trace.descriptors import DescriptorType
from vkviz_runtime.trace.trace import Resource


def is_planned(session: Session) -> bool:
    """Whether vkviz made the trace. A shader is then given each tensor with no room beyond it."""
    return session.has_model and not session.runner.is_recorded


class TensorPlace(NamedTuple):
    tensor: Tensor
    resource: str
    described: Resource  # as the shader is given it
    offset: int  # bytes

    @classmethod
    def of(cls, session: Session, name: str) -> "TensorPlace":
        value = session.trace.values[name]
        described = Resource.holding(value.tensor) if is_planned(session) else session.trace.resources[value.resource]
        return cls(value.tensor, value.resource, described, value.offset)

    @property
    def bits(self) -> int:
        """Of an element. An image's lanes may be wider than the codes that they hold."""
        return (self.described.dtype if self.tensor.layout.is_texture else self.tensor.stored).bits

    def byte_of(self, element: Sequence[int]) -> int:
        """Its first, in the resource."""
        layout, shape = self.tensor.layout, self.tensor.shape
        if layout.is_texture:
            x, y, z, lane = layout.texel(shape, element)
            number = int(np.ravel_multi_index((z, y, x, lane), self.described.raw_shape))
        else:
            number = layout.offset(shape, element)
        return self.offset + number * self.bits // 8

    def elements_in(self, starts: Array, width: int) -> Array:
        """Those with a bit among `width` bytes from any of these, as [count, rank]. Padding is left out."""
        bits, layout, shape = self.bits, self.tensor.layout, self.tensor.shape
        loaded = np.add.outer((starts - self.offset) * 8, np.arange(0, 8 * width, min(bits, 8)))
        numbers = np.unique(loaded // bits)
        block, rank = layout.block, len(shape)
        counts = block.counts(shape)[::-1]  # by dim, of which there are at least four
        if layout.is_texture:
            z, y, x, lanes = np.unravel_index(numbers, self.described.raw_shape)
            blocks = [*np.divmod(z, counts[1]), y, x]
        else:
            numbers = numbers[(numbers >= 0) & (numbers < layout.stored_count(shape))]
            lanes, strides = numbers % block.numel, (1,) * (len(counts) - rank) + layout.strides(shape)
            blocks = [numbers // stride % count for stride, count in zip(strides, counts, strict=True)]
        indices = np.stack(blocks, axis=1)
        within = np.array([[side.start for side in picking[1:]] for picking in block.lanes])
        indices[:, -4:] = indices[:, -4:] * block.shape + within[lanes]
        is_inside = (indices < (1,) * (len(counts) - rank) + shape).all(axis=1)
        return np.asarray(indices[is_inside, len(counts) - rank :])


def inputs_of(session: Session, index: int) -> list[TensorPlace]:
    """The tensors that a dispatch may read, but for its uniform buffers."""
    trace = session.trace
    bindings = trace.dispatches[index].bindings
    names = trace.reads[index] if trace.reads else [each.value for each in bindings if each.reads]
    uniforms = {each.value for each in bindings if each.type is DescriptorType.UNIFORM_BUFFER}
    tensors = (each for each in dict.fromkeys(names) if each in trace.values and each not in uniforms)
    return [TensorPlace.of(session, each) for each in tensors]
