"""Files of bare elements, as ExecuTorch's stock runner takes and gives them. The model tells their type and shape."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from vkviz.debug.tensor_source.ports import ModelPort
from vkviz.formats.stored import stored_weight
from vkviz.formats.tensor_files import read_raw, read_tensors
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Input
from vkviz_runtime.limits import MAX_ELEMENTS
from vkviz_runtime.tensor import Array, DType, Shape

Sizes = Mapping[str, int]  # by dim
_MOST_READINGS_SHOWN = 3


class RawFile:
    def __init__(self, path: Path, port: ModelPort) -> None:
        if port.spec is None:
            raise InputError(f"{path.name} has no shape of its own, and that of {port.name} cannot be worked out")
        self.path, self._port, self._data = path, port, read_raw(path)
        self.stored = port.stated.stored or port.spec.dtype
        self.count, rest = divmod(len(self._data), self.stored.itemsize)
        if rest or self.count > MAX_ELEMENTS:
            raise self.misfit()

    def misfit(self, shape: Shape | None = None) -> InputError:
        needed = f"{math.prod(shape) * self.stored.itemsize:,} for {list(shape)}" if shape is not None else ""
        return InputError(
            f"{self.path.name} has {len(self._data):,} bytes, and {self._port.name} is {self.stored}, "
            + (f"which takes {needed}" if needed else "in no shape that the model allows with the other inputs")
        )

    def read(self, shape: Shape) -> Array:
        if math.prod(shape) != self.count:
            raise self.misfit(shape)
        if self.stored is DType.BOOL and np.frombuffer(self._data, np.uint8).max(initial=0) > 1:
            raise InputError(f"{self._port.name} is bool, and {self.path.name} has bytes other than 0 and 1")
        stated = self._port.stated.dim_order
        order = [*stated, *range(len(stated), len(shape))]  # a complex number's two parts are a further dim
        if sorted(order) != list(range(len(shape))):
            raise InputError(f"the model's dim order for {self._port.name}, {list(stated)}, does not fit {list(shape)}")
        in_memory = tuple(shape[dim] for dim in order)
        array = stored_weight(lambda: self._data, len(self._data), self.stored, in_memory).read()
        return array.transpose(np.argsort(order).tolist())

    def shape_beside(self) -> Shape | None:
        """`cut` saves the same tensors as BASE.npz, beside BASE-0.bin and so on."""
        base, _, number = self.path.stem.rpartition("-")
        with suppress(InputError, ValueError, IndexError):
            if (file := read_tensors(self.path.with_name(f"{base}.npz"))).is_dump:
                twin = file.arrays[list(file.arrays)[int(number)]]
                return twin.shape if np.array_equal(self.read(twin.shape), twin, equal_nan=True) else None
        return None


def solved_shapes(
    graph: Graph, files: Mapping[str, RawFile], stated: Mapping[str, Shape], known: Sizes
) -> dict[str, Shape]:
    """For inputs. A dim that is not `known` follows from the files' lengths, and any other size is as `stated`."""
    highest = {dim.name: dim.highest for dim in graph.dims}
    ports = sorted((each for each in graph.inputs if each.name in files), key=lambda each: len(each.sizes))

    def shape_at(port: Input, sizes: Sizes) -> Shape:
        ties = port.sizes
        return tuple(
            ties[at].at(sizes[ties[at].dim]) if at in ties else size for at, size in enumerate(stated[port.name])
        )

    def solutions(waiting: Sequence[Input], sizes: Sizes) -> Iterator[Sizes]:
        if not waiting:
            yield sizes
            return
        port, count = waiting[0], files[waiting[0].name].count
        tie = next((each for each in port.sizes.values() if each.dim not in sizes), None)
        if tie is None:
            if math.prod(shape_at(port, sizes)) == count:
                yield from solutions(waiting[1:], sizes)
            return
        open_dims = {at for at, each in port.sizes.items() if each.dim not in sizes}
        so_far = shape_at(port, {each.dim: 1 for each in port.sizes.values()} | dict(sizes))
        settled = math.prod(size for at, size in enumerate(so_far) if at not in open_dims)
        for size in _divisors(count // settled if settled else 0):
            value, rest = divmod(size - tie.offset, tie.scale)
            if not rest and 0 <= value <= (highest[tie.dim] or value):
                yield from solutions(waiting, {**sizes, tie.dim: value})

    for port in ports:  # to name the file that is at fault
        if next(solutions([port], known), None) is None:
            is_fixed = all(each.dim in known for each in port.sizes.values())
            raise files[port.name].misfit(shape_at(port, known) if is_fixed else None)
    found = list(islice(solutions(ports, known), _MOST_READINGS_SHOWN))
    if not found:
        raise InputError(f"the lengths of {', '.join(each.path.name for each in files.values())} do not fit each other")
    if len(found) > 1:
        port = next(each for each in ports if shape_at(each, found[0]) != shape_at(each, found[1]))
        readings = " or ".join(dict.fromkeys(str(list(shape_at(port, each))) for each in found))
        example = ",".join(map(str, shape_at(port, found[0])))
        raise InputError(
            f"{files[port.name].path.name} holds no shape, and its length fits several, such as {readings}; "
            f"choose as in --shape {port.name}={example}"
        )
    return {port.name: shape_at(port, found[0]) for port in ports}


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)}) or [0]
