"""A texture or a buffer as it lies on the device."""

import math
from enum import StrEnum

import numpy as np

from vkviz import wording
from vkviz.debug.quantisation.codes import Codes, codes_of
from vkviz.debug.session import Session
from vkviz.drawing import palette
from vkviz.drawing.palette import Colour
from vkviz.gui.sheets import colours
from vkviz.gui.sheets.codes import bits_from, described
from vkviz.gui.sheets.colours import ColourScale
from vkviz.gui.sheets.invocations import SHADES, owner_codes, owner_ids, owner_in_brief, owner_legend
from vkviz.gui.sheets.sheet import Cell, Sheet, in_a_cell
from vkviz.gui.sheets.spread import Spread
from vkviz.gui.sheets.values import odd_values, values_beyond
from vkviz_runtime.errors import InputError
from vkviz_runtime.kernel.ownership import Ownership
from vkviz_runtime.tensor import LANES, Array, Tensor, ceil_div
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.trace.trace import Resource

_PADDING, _UNUSED = -1, -2
LANE_NAMES = "RGBA"
_SHOWN_ROOM = 1.25  # times the used extents; all of a large allocation would dwarf the tensor


class Paint(StrEnum):
    VALUE = "by value"
    PACKED_DIM = "by packed dim"
    INDEX = "by logical index"
    GROUP = "by work group"
    PREDICTED_GROUP = "by ExecuTorch's group"


def texel_sheet(session: Session, name: str, paint: Paint, ownership: Ownership | None = None) -> "TexelSheet":
    """A paint by group needs the tensor's `ownership`."""
    place = session.trace.values.get(name)
    if not session.runner.shows_texels:
        raise InputError("The reference packs nothing. Choose a Vulkan device.")
    if not (place and place.resource and place.tensor.numel):
        raise InputError(f"No shader reads or writes {name}, so it is not on the device.")
    if not session.is_written(name):
        raise InputError("Not computed yet.")
    # In a model's resource, what follows a tensor is spare. In another trace it may belong to other values.
    raw = session.runner.read_allocation(name) if session.has_model else session.runner.read_raw([name])[name]
    return TexelSheet(place.tensor, raw, paint, session.runner.replay is None, codes_of(session, name), ownership)


class TexelSheet(Sheet):
    """A texture has a tile for each depth slice and four columns a texel. A buffer has rows of its fastest dim.

    Where several codes share a byte, each has a column.
    """

    def __init__(
        self,
        tensor: Tensor,
        allocation: Array,
        paint: Paint,
        is_reconstructed: bool = False,
        codes: Codes | None = None,
        ownership: Ownership | None = None,
    ) -> None:
        self._ownership, self.keeps_extremes = ownership, paint in (Paint.VALUE, Paint.INDEX)
        self.codes, self._fields = codes, codes.quantisation.fields if codes else None
        self._split = self._fields.per_byte if self._fields else 1
        self.stored_as, self._paint, self._is_reconstructed = tensor, paint, is_reconstructed
        layout, used = tensor.layout, tuple(map(slice, Resource.holding(tensor).raw_shape))
        spare = f"spare, up to {wording.sizes(allocation.shape[2::-1])}"
        allocation = allocation[tuple(slice(math.ceil(each.stop * _SHOWN_ROOM)) for each in used)]
        allocation = allocation.astype(tensor.stored.widened, copy=False)
        numbers = np.full(allocation.shape, _UNUSED, np.int32)
        numbers[used] = layout.pack(np.arange(1, tensor.numel + 1, dtype=np.int32).reshape(tensor.shape)) - 1
        self._numbers, self._raw = self._tiled(numbers, _UNUSED), self._tiled(allocation, 0)
        if self._fields:
            self._numbers = self._numbers.repeat(self._split, -1)
            self._raw = self._fields._replace(low_first=True).unpack(self._raw)
        self.columns_together = layout.block.numel * self._split
        self._slices_a_batch = layout.extents(tensor.shape)[2] // tensor.sizes[3] if layout.is_texture else 1
        self.key = self._key()
        levels, table = self._coloured()
        for number, code, label in ((_PADDING, colours.PADDING, "padding"), (_UNUSED, colours.UNUSED, spare)):
            if (is_marked := self._numbers == number).any():
                levels[is_marked] = code
                self.legend += ((colours.MARKS[code], label),)
        super().__init__(tensor.name, tensor.shape, levels, table, self._slices_a_batch)

    def _tiled(self, raw: Array, fill: int) -> Array:
        tensor = self.stored_as
        if tensor.layout.is_texture:
            return raw.reshape(*raw.shape[:2], -1)
        block = tensor.layout.block
        counts = block.counts(tensor.shape)
        sizes = [size for dim in tensor.layout.dim_order(tensor.rank) if (size := counts[tensor.axis(dim)]) > 1]
        rows, blocks = (1, 1, *sizes)[-2:]
        tile = rows, blocks * block.numel
        if len(sizes) < 3:  # spare rows join a lone tile
            tile = ceil_div(len(raw), tile[1]), tile[1]
        missing = ceil_div(len(raw), math.prod(tile)) * math.prod(tile) - len(raw)
        return np.pad(raw, (0, missing), constant_values=fill).reshape(-1, *tile)

    def _coloured(self) -> tuple[Array, Array]:
        tensor = self.stored_as
        if ownership := self._ownership:
            self.legend = owner_legend(ownership)
            return owner_codes(ownership, ownership.owners.reshape(-1)[self._numbers.clip(0)]), colours.categories(
                SHADES
            )
        if self._paint is Paint.PACKED_DIM:
            axis = tensor.layout.packing.axis
            along = self._numbers // math.prod(tensor.sizes[:axis]) % tensor.sizes[axis]
            for at in range(min(tensor.sizes[axis], colours.CATEGORY_COUNT)):
                alike = range(at, tensor.sizes[axis], colours.CATEGORY_COUNT)
                label = ",".join(map(str, alike)) if len(alike) <= 2 else f"{at}…"
                self.legend += ((palette.CATEGORIES[at], "whc"[axis] + label),)
            return (along % colours.CATEGORY_COUNT + colours.FIRST_LEVEL).astype(np.uint8), colours.categories()
        if self._paint is Paint.INDEX:
            self.scale = ColourScale(0, tensor.numel - 1)
            return self.scale.codes(self._numbers), self.scale.table()
        values = self._raw[self._numbers >= 0]
        self.scale, health = Spread.of(values).scale(), Health.of(values)
        self.legend = odd_values(health) + values_beyond(self.scale, health)
        return self.scale.codes(self._raw), self.scale.table()

    def elements_at(self, cell: Cell) -> Array:
        number = self._numbers[cell]
        return (
            np.array([np.unravel_index(number, self.shape)], int)
            if number >= 0
            else np.zeros((0, len(self.shape)), int)
        )

    def cells_of(self, indices: Array) -> Array:
        layout, columns = self.stored_as.layout, list(indices.T)
        if layout.is_texture:
            x, y, z, lane, _ = np.broadcast_arrays(*layout.texel(self.shape, columns), np.zeros(len(indices)))
            firsts = np.stack([z, y, (x * LANES + lane) * self._split], axis=1)
        else:
            offsets = np.broadcast_to(layout.offset(self.shape, columns), len(indices))
            firsts = np.stack(np.unravel_index(offsets * self._split, self._numbers.shape), axis=1)
        return np.concatenate([firsts + np.array([0, 0, field]) for field in range(self._split)])

    def describe(self, cell: Cell) -> list[str]:
        where = self._place(cell)
        if self._numbers[cell] == _UNUSED:
            return [where, "spare: allocated, but beyond the current size"]
        if self._numbers[cell] == _PADDING and self._is_reconstructed:
            return [where, "padding, whose content is not known"]
        value = wording.number(self._raw[cell].item(), 7)
        if self._numbers[cell] == _PADDING:
            return [where, f"padding = {value}"]
        index = self._index(cell)
        lines = [where, f"{list(index)} = {value}", *(described(self.codes, index) if self.codes else [])]
        return [*lines, owner_ids(self._ownership, self._owner(cell))] if self._ownership else lines

    def _owner(self, cell: Cell) -> int:
        assert self._ownership
        return int(self._ownership.owners.flat[self._numbers[cell]])

    def _key(self) -> str:
        """What a texture's x, y and z and its lanes stand for, in the names of the last four dims."""
        if not self.stored_as.layout.is_texture:
            return "Offsets grow along each row"
        axis = self.stored_as.layout.packing.axis
        x, y, z = (f"{name}/{LANES}" if at == axis else name for at, name in enumerate("whc"))
        z = f"n, {z}" if self.stored_as.sizes[3] > 1 else z
        return f"x = {x}   y = {y}   z = {z}   RGBA = {'whc'[axis]}%{LANES}"

    def _place(self, cell: Cell) -> str:
        (z, y, _), (column, field), layout = cell, divmod(cell[2], self._split), self.stored_as.layout
        bits = f", {bits_from(field * self._fields.bits, self._fields)}" if self._fields else ""
        if layout.is_texture:
            return f"texel ({column // LANES}, {y}, {z}) lane {column % LANES} ({LANE_NAMES[column % LANES]}){bits}"
        offset = int(np.ravel_multi_index(cell, self._numbers.shape)) // self._split
        block, lane = divmod(offset, layout.block.numel)
        return f"offset {offset}" + (f": block {block}, place {lane}" if layout.stated_block else "") + bits

    def _index(self, cell: Cell) -> tuple[int, ...]:
        """Of its element, or of its code among those that are unpacked."""
        index = self.elements_at(cell)[0].tolist()
        if fields := self._fields:
            index[-1] = index[-1] * self._split + fields.shifts.index(cell[2] % self._split * fields.bits)
        return tuple(index)

    def printed(self, cell: Cell, digits: int) -> str:
        if self._numbers[cell] == _PADDING and self._is_reconstructed:
            return "?"
        if self._ownership and self._numbers[cell] >= 0:
            return owner_in_brief(self._ownership, self._owner(cell))
        if self._paint is Paint.VALUE and self._numbers[cell] != _UNUSED:
            return in_a_cell(self._raw[cell].item(), digits)
        return ",".join(map(str, self._index(cell))) if self._numbers[cell] >= 0 else ""

    def title(self, tile: int) -> str:
        if not self.stored_as.layout.is_texture:
            return f"@{tile * self.tile_size.prod() // self._split}"
        return f"z{tile}" + (f" n{tile // self._slices_a_batch}" if self._has_batch(tile) else "")

    def border(self, tile: int) -> Colour:
        """Neighbouring batches differ."""
        return (
            (palette.DIM, palette.CATEGORIES[2])[tile // self._slices_a_batch % 2]
            if self._has_batch(tile)
            else palette.CLEAR
        )

    def _has_batch(self, tile: int) -> bool:
        batches = self.stored_as.sizes[3]
        return self.stored_as.layout.is_texture and batches > 1 and tile < batches * self._slices_a_batch
