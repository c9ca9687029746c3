"""Words for a quantised tensor, and for one of its codes."""

import numpy as np

from vkviz import wording
from vkviz.debug.magnitudes import percent
from vkviz.debug.quantisation.codes import Codes
from vkviz_runtime.tensor import Tensor
from vkviz_runtime.tensor.quantisation import BitFields


def summary(codes: Codes) -> str:
    array, quantisation = codes.array, codes.quantisation
    if not array.size:
        return ""
    scale, zero = quantisation.at((0,) * array.ndim)
    sharing = f"a scale for each {quantisation.group_size(array.shape):,}"
    if np.size(quantisation.scales) == 1 == np.size(quantisation.zeros):
        sharing = f"scale {wording.number(scale)}, zero point {zero:g}"
    if codes.clipped is None:
        ends = f"{percent(float(np.isin(array, (quantisation.low, quantisation.high)).mean()))} at its ends"
    else:
        ends = f"{percent(codes.clipped)} clipped"
    whose = f"As {codes.rounded_by} rounds it: " if codes.rounded_by else ""
    used = f"{percent(quantisation.share_used(array))} of the range used"
    return f"{whose}{quantisation.bits} bits, {sharing} · {used} · {ends}"


def described(codes: Codes, index: tuple[int, ...]) -> list[str]:
    code, (scale, zero) = codes.array[index].item(), codes.quantisation.at(index)
    meaning = f"code {code} stands for {wording.number((code - zero) * scale + 0.0, 6)}"
    return [meaning, f"scale {wording.number(scale, 6)}, zero point {zero:g}"]


def bits_from(shift: int, fields: BitFields) -> str:
    if fields.bits == 4:
        return "high nibble" if shift else "low nibble"
    return f"bits {shift} to {shift + fields.bits - 1}"


def how_it_is_stored(tensor: Tensor, codes: Codes | None) -> str:
    """How blocks and nibbles lie in it, if it has any."""
    sentences = []
    if block := tensor.layout.stated_block:
        lengths, axes = wording.sizes(side.length for side in block.sides), ["WHCN"[side.axis] for side in block.sides]
        size = tensor.stored.bytes_for(block.numel)
        sentences.append(f"A block of {size} bytes holds {lengths} elements, along {' and then '.join(axes)}.")
    if codes and (fields := codes.quantisation.fields):
        first = bits_from(fields.shifts[0], fields)
        offset = f" Each is stored as the code plus {fields.offset}." if fields.offset else ""
        sentences.append(
            f"A byte holds {fields.per_byte} codes, drawn from its low bits up. The first is its {first}.{offset}"
        )
    return " ".join(sentences)
