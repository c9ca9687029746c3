"""The inputs that a program was exported with.

They are in a zip of their own, with a pickle that describes them and a member for each one's bytes. The pickle is never
opened: members are numbered in the order of the arguments, and the graph has each input's type, sizes and strides.
"""

import io
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from vkviz.formats.containers import ZIP_ERRORS
from vkviz.formats.pt2 import schema
from vkviz.formats.pt2.archive import Archive, scalar_type, weight
from vkviz.formats.pt2.sizes import hinted
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Weight
from vkviz_runtime.tensor import Array


def example_inputs(archive: Archive, model: str, inputs: Mapping[str, schema.TensorMeta]) -> dict[str, Weight]:
    """Given all tensor inputs, in order. Placeholders, on which few faults would show, are left out."""
    try:
        found = dict(zip(inputs, _stored(archive.sample_inputs(model), [*inputs.values()]), strict=True))
    except (InputError, ValueError, *ZIP_ERRORS):  # the model is whole without them, and says that they are made up
        return {}
    real = {name for name, each in found.items() if _varies(each.read())}
    # Beside real inputs, integers that are all alike are real too: a mask of ones, or a position.
    return {name: each for name, each in found.items() if name in real or (real and not each.spec.dtype.is_float)}


def _varies(array: Array) -> bool:
    """Not with a NaN, such as `torch.empty` may leave."""
    return bool(array.size and array.min() < array.max())


def _stored(data: memoryview, inputs: Sequence[schema.TensorMeta]) -> list[Weight]:
    """Raises unless each input fills a member of its own. Otherwise only the pickle could tell which is which."""
    with zipfile.ZipFile(io.BytesIO(data)) as saved:
        plain = (each for each in saved.infolist() if each.compress_type == zipfile.ZIP_STORED)
        members = {path.name: each for each in plain if (path := PurePosixPath(each.filename)).match("data/*")}
        sizes = {str(number): _bytes_of(meta) for number, meta in enumerate(inputs)}
        if sizes != {name: each.file_size for name, each in members.items()}:
            raise ValueError("the examples do not fit the inputs")
        contents = [memoryview(saved.read(members[name])) for name in sizes]
    return [weight(each.toreadonly, len(each), meta) for each, meta in zip(contents, inputs, strict=True)]


def _bytes_of(meta: schema.TensorMeta) -> int:
    return math.prod(map(hinted, meta.sizes)) * scalar_type(meta.dtype).itemsize
