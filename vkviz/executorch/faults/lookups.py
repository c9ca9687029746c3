"""Tables that the runtime reads in the wrong place."""

from collections.abc import Iterator

from vkviz.executorch.export import Export
from vkviz.executorch.faults.rules import Fault, Rules, aborts, wrong
from vkviz.executorch.geometry import CHANNELS
from vkviz.executorch.releases import holds
from vkviz.formats.pte.stated import StatedCall
from vkviz_runtime.tensor import Packing

RULES = Rules()


@RULES.about("aten.gather.default", evidence=holds("1.1"))
def _gather(call: StatedCall, _: Export) -> Iterator[Fault]:
    x, dim = call.arguments[:2]
    if dim < 0:
        yield wrong(f"it does not wrap the dim {dim:.0f}", f"dim={dim + len(x.shape):.0f} in the model.")


@RULES.about("aten.index.Tensor", evidence=holds("1.2"))
def _index(call: StatedCall, _: Export) -> Iterator[Fault]:
    """The exporter would leave these on the CPU, but for a fused pattern that takes them along."""
    table, indices = call.arguments
    if len(table.shape) == 1:
        return
    advice = "`F.embedding(positions, table)` in place of `table[positions]`."
    fault = wrong(f"it indexes the table {list(table.shape)} as if it had one dim", advice)
    if len(indices) != 1:
        fault = aborts("it takes one tensor of indices, for the first dim")
    yield fault if table.layout.is_texture else fault.known(holds("1.2", mended="1.5"))


@RULES.about("aten.embedding.default", evidence=holds("1.1"))
def _embedding(call: StatedCall, _: Export) -> Iterator[Fault]:
    """Unless the indices are channels-packed, each texel gets four neighbours of one row."""
    indices, (out,) = call.arguments[1], call.results
    packing = out.layout.packing
    if not out.layout.is_texture or indices.layout == CHANNELS or packing is Packing.WIDTH:
        return
    if len(out.shape) > packing.axis and out.shape[-1 - packing.axis] > 1:
        yield wrong(f"it fills texels along the width, and this result is {packing}-packed, so lanes 1 to 3 are off")
