"""What a constant holds: numbers in the text, a recipe, or a tensor in a file."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vkviz.formats.graph_json.attributes import from_json, to_json
from vkviz.formats.graph_json.entries import RampEntry, RandomEntry, TensorEntry
from vkviz_runtime.errors import InputError, unknown_name
from vkviz_runtime.graph import Weight
from vkviz_runtime.tensor import Array, DType, TensorSpec
from vkviz_runtime.tensor.types import check_spec, convert

MAX_INLINE_ELEMENTS = 16  # when saving; a file may have more

_SOURCES = ("data", "fill", "random", "ramp", "file", "key")
_USUAL_TYPES = {"b": DType.BOOL, "i": DType.INT64, "f": DType.FLOAT32}


@dataclass(frozen=True, eq=False)
class Described(Weight):
    """A weight that is saved again as it was written."""

    entry: TensorEntry
    file: Path | None = None


def made(entry: TensorEntry) -> Described:
    """From `data`, `fill`, `random` or `ramp`."""
    if entry.data is not None:
        array = _from_data(entry)
        return Described(TensorSpec(array.shape, entry.dtype or DType.of(array)), lambda: array, entry)
    if entry.shape is None:
        raise InputError('it lacks the key "shape"')
    spec = TensorSpec(entry.shape, entry.dtype or DType.FLOAT32)
    check_spec("it", spec)
    if entry.fill is not None:
        filler = convert(np.asarray(from_json(entry.fill)), spec.dtype, "fill")
        return Described(spec, partial(np.full, spec.shape, filler), entry)
    if entry.ramp:
        return Described(spec, partial(_ramp, spec, RampEntry() if entry.ramp is True else entry.ramp), entry)
    random = entry.random if isinstance(entry.random, RandomEntry) else RandomEntry(entry.random or 0)
    return Described(spec, _random(spec, random), entry)


def check_source(entry: TensorEntry) -> None:
    given = [key for key in _SOURCES if getattr(entry, key) is not None and (key != "ramp" or entry.ramp)]
    if len(given) != 1 and given != ["file", "key"]:
        wanted = f"it takes one of the keys {', '.join(_SOURCES)}"
        raise InputError(wanted + (f", and has {' and '.join(given)}" if given else ""))


def from_file(entry: TensorEntry, arrays: Mapping[str, Array], title: str) -> Weight:
    """It is not read yet, unless the entry leaves its shape or type open."""
    key = next(iter(arrays)) if entry.key is None and len(arrays) == 1 else entry.key
    if key is None:
        raise InputError(f'{title} holds {len(arrays)} tensors; choose one with "key"')
    if key not in arrays:
        raise unknown_name(f"tensor in {title}", key, arrays)
    if entry.shape is None or entry.dtype is None:
        array = arrays[key]
        shape = array.shape if entry.shape is None else entry.shape
        return stored(arrays, key, TensorSpec(shape, entry.dtype or DType.of(array)), title)
    return stored(arrays, key, TensorSpec(entry.shape, entry.dtype), title)


def stored(arrays: Mapping[str, Array], key: str, spec: TensorSpec, title: str) -> Weight:
    check_spec(key, spec)

    def read() -> Array:
        if key not in arrays:
            raise InputError(f"{title} does not hold {key}")
        array = arrays[key]
        if array.shape != spec.shape or array.dtype.kind not in "biuf":
            raise InputError(f"{key} in {title} is {array.dtype} {list(array.shape)}, and the graph needs {spec}")
        return convert(array, spec.dtype, key)

    return Weight(spec, read)


def inline(weight: Weight) -> TensorEntry | None:
    """An entry that gives the weight without a file, to the bit, if a short one does."""
    if isinstance(weight, Described) and weight.file is None:
        return weight.entry
    if not 0 < weight.spec.numel <= MAX_INLINE_ELEMENTS:
        return None if weight.spec.numel else TensorEntry(shape=weight.spec.shape, dtype=weight.spec.dtype, fill=0)
    array = convert(np.asarray(weight.read()), weight.spec.dtype, "a constant")
    if array.dtype == np.uint64 and array.max() >= 2**63:  # NumPy would read it back as a float
        return None
    # NumPy prints the fewest digits that tell a float from its neighbours.
    numbers = array.astype(str).astype(float) if weight.spec.dtype.is_float else array
    dtype = None if weight.spec.dtype in _USUAL_TYPES.values() else weight.spec.dtype
    entry = TensorEntry(dtype=dtype, data=to_json(numbers.tolist()))
    return entry if _from_data(entry).tobytes() == array.tobytes() else None


def number_name(number: float) -> str:
    """Of the constant that a number stands for, as an operand."""
    return f"scalar({number})"


def number_weight(number: float) -> Weight:
    return made(TensorEntry(data=to_json(number)))


def as_number(name: str, weight: Weight) -> Any:
    """As JSON, the number that would stand for this constant, if one would."""
    if not isinstance(weight, Described) or weight.spec.rank or weight.entry.dtype or weight.entry.data is None:
        return None
    return weight.entry.data if name == number_name(from_json(weight.entry.data)) else None


def _from_data(entry: TensorEntry) -> Array:
    try:
        array = np.array(from_json(entry.data))
    except ValueError as error:
        raise InputError("the rows of its data differ in length") from error
    if array.dtype.kind not in _USUAL_TYPES:
        raise InputError("its data must be numbers that fit 64 bits, or true and false")
    if entry.shape is not None and entry.shape != array.shape:
        if array.ndim > 1 or array.size != math.prod(entry.shape):
            raise InputError(f"its data has shape {list(array.shape)}, not {list(entry.shape)}")
        array = array.reshape(entry.shape)
    dtype = entry.dtype or _USUAL_TYPES[array.dtype.kind]
    check_spec("it", TensorSpec(array.shape, dtype))
    return convert(array, dtype, "its data")


def _ramp(spec: TensorSpec, ramp: RampEntry) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = np.arange(spec.numel, dtype=np.float64) * ramp.step + ramp.start
    return convert(numbers.reshape(spec.shape), spec.dtype, "a ramp")


def _random(spec: TensorSpec, random: RandomEntry) -> Callable[[], Array]:
    is_normal = spec.dtype.is_float and random.low is None and random.high is None
    low, high = random.low or 0, (1 if spec.dtype.is_float else 2) if random.high is None else random.high
    if random.std is not None and not is_normal:
        raise InputError('"std" is for floats without "low" and "high"')
    if not 0 < high - low < math.inf:
        raise InputError(f"no number can be drawn from {low:g} up to {high:g}")

    def draw() -> Array:
        source = np.random.RandomState(random.seed)  # NumPy keeps this stream the same for ever, unlike a Generator's
        if is_normal:
            numbers = source.normal(0, 1 if random.std is None else random.std, spec.shape)
        else:
            numbers = source.uniform(low, high, spec.shape)
        return convert(np.asarray(numbers if spec.dtype.is_float else np.floor(numbers)), spec.dtype, "a random tensor")

    return draw
