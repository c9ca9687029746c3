"""Tables that the runtime reads in the wrong place."""

from collections.abc import Iterator

from vkviz.executorch.export import Export
from vkviz.executorch.geometry import CHANNELS
from vkviz.executorch.releases import holds
from vkviz.executorch.rules import Detectors, Fault, Outcome, declare
from vkviz.formats.pte.stated import StatedCall
from vkviz_runtime.tensor import Packing

DETECTORS = Detectors()


_NEGATIVE_GATHER = declare("`gather` with a negative dim", Outcome.WRONG, holds("1.1"))


@DETECTORS.of("aten.gather.default")
def _gather(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, dim = call.arguments[:2]
    if dim < 0:
        yield _NEGATIVE_GATHER(f"it does not wrap the dim {dim:.0f}", f"dim={dim + len(x.shape):.0f} in the model.")


_TABLE_IN_TEXTURE = declare(
    "`index` of a texture with several dims, as before a rotary embedding", Outcome.WRONG, holds("1.2")
)
_TABLE_IN_BUFFER = declare("`index` of a buffer with several dims", Outcome.WRONG, holds("1.2", mended="1.5"))
_INDICES_IN_TEXTURE = declare("`index` of a texture, not by its first dim alone", Outcome.ABORTS, holds("1.2"))
_INDICES_IN_BUFFER = declare(
    "`index` of a buffer, not by its first dim alone", Outcome.ABORTS, holds("1.2", mended="1.5")
)


@DETECTORS.of("aten.index.Tensor")
def _index(call: StatedCall, _: Export) -> Iterator[Fault]:
    """The exporter would leave these on the CPU, but for a fused pattern that takes them along."""
    table, indices = call.arguments
    if len(table.shape) == 1:
        return
    advice = "`F.embedding(positions, table)` in place of `table[positions]`."
    if len(indices) == 1:
        broken = _TABLE_IN_TEXTURE if table.layout.is_texture else _TABLE_IN_BUFFER
        yield broken(f"it indexes the table {list(table.shape)} as if it had one dim", advice)
    else:
        broken = _INDICES_IN_TEXTURE if table.layout.is_texture else _INDICES_IN_BUFFER
        yield broken("it takes one tensor of indices, for the first dim")


_EMBEDDING_PACKING = declare(
    "`embedding` that is not width-packed, as with `force_fp16` and over 16,384 rows", Outcome.WRONG, holds("1.1")
)


@DETECTORS.of("aten.embedding.default")
def _embedding(call: StatedCall, _: Export) -> Iterator[Fault]:
    """Unless the indices are channels-packed, each texel gets four neighbours of one row."""
    indices, (out,) = call.arguments[1], call.results
    packing = out.layout.packing
    if not out.layout.is_texture or indices.layout == CHANNELS or packing is Packing.WIDTH:
        return
    if len(out.shape) > packing.axis and out.shape[-1 - packing.axis] > 1:
        yield _EMBEDDING_PACKING(
            f"it fills texels along the width, and this result is {packing}-packed, so lanes 1 to 3 are off"
        )
