"""Whether a node was given the file's weights. A runtime repacks them on the device, from a plain copy."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from vkviz.executorch.linking.host_memory import HostMemory
from vkviz.executorch.linking.work import Held, Work, stored_type
from vkviz.formats.gfxr.capture import Span
from vkviz_runtime.graph import Weight
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.types import to_bytes

_STAGING_SLACK = 16  # bytes


class WeightCheck:
    def __init__(
        self, work: Iterable[Work], memory: HostMemory, constants: Mapping[str, Weight], has_half: bool
    ) -> None:
        self._uploads = {each.command: each.reads[0] for each in work if each.is_upload}
        self._memory, self._constants, self._has_half = memory, constants, has_half
        self._known: dict[tuple[str, frozenset[Held]], bool | None] = {}

    def is_given(self, constant: str, reads: frozenset[Held]) -> bool | None:
        """By one of the things that a node reads, in any order. None if nothing of its size was uploaded for them."""
        if (constant, reads) not in self._known:
            self._known[constant, reads] = self._is_among(self._constants[constant], reads)
        return self._known[constant, reads]

    def _is_among(self, weight: Weight, reads: frozenset[Held]) -> bool | None:
        stored = stored_type(weight.spec.dtype, self._has_half)
        if not (copies := list(self._copies(reads, stored.bytes_for(weight.spec.numel)))):
            return None
        right = np.frombuffer(to_bytes(np.asarray(weight.read()).astype(stored.numpy)), np.uint8)
        if any(np.array_equal(each, right) for each in copies):
            return True
        elements = f"u{stored.itemsize}"
        return any(np.array_equal(np.sort(each.view(elements)), np.sort(right.view(elements))) for each in copies)

    def _copies(self, reads: Iterable[Held], size: int) -> Iterator[Array]:
        for held in reads:
            staging = self._uploads.get(held.writer)
            if staging and 0 <= staging.region.nbytes - size < _STAGING_SLACK:
                content = self._memory.written(Span(staging.resource, staging.offset, size), held.writer)
                if content is not None:
                    yield content
