"""The built-in variables of a compute shader. Subgroups are runs of neighbours by local index."""

from collections.abc import Callable

import numpy as np

from vkviz_runtime.interpreter.batch import Batch
from vkviz_runtime.interpreter.errors import LackingError
from vkviz_runtime.spirv.types import SpirvType
from vkviz_runtime.spirv.values import Scalar, Value, mapped
from vkviz_runtime.tensor import Array, ceil_div

_BALLOT_WORDS = 4


def ballot_of(bits: Array) -> list[Scalar]:
    """Bools along the last axis as the four words of a ballot."""
    packed = np.packbits(bits, axis=-1, bitorder="little")
    words = np.zeros((*packed.shape[:-1], 4 * _BALLOT_WORDS), np.uint8)
    words[..., : packed.shape[-1]] = packed
    return list(np.moveaxis(words.view("<u4"), -1, 0))


def _group_id(batch: Batch) -> list[Scalar]:
    return [batch.groups[:, axis : axis + 1] for axis in range(3)]


def _global_id(batch: Batch) -> list[Scalar]:
    axes = zip(_group_id(batch), batch.local_size, batch.local_id(batch.columns), strict=True)
    return [_narrowed(group) * size + _narrowed(local) for group, size, local in axes]


def _subgroup_mask(relation: np.ufunc) -> Callable[[Batch], Value]:
    return lambda batch: ballot_of(
        relation(np.arange(batch.subgroup_size), batch.columns[..., np.newaxis] % batch.subgroup_size)
    )


_BUILT_INS: dict[str, Callable[[Batch], Value]] = {
    "NumWorkgroups": lambda batch: list(batch.surroundings.group_counts),
    "WorkgroupSize": lambda batch: list(batch.local_size),
    "WorkgroupId": _group_id,
    "LocalInvocationId": lambda batch: batch.local_id(batch.columns),
    "LocalInvocationIndex": lambda batch: batch.columns,
    "GlobalInvocationId": _global_id,
    "SubgroupSize": lambda batch: batch.subgroup_size,
    "NumSubgroups": lambda batch: ceil_div(batch.shape[1], batch.subgroup_size),
    "SubgroupId": lambda batch: batch.columns // batch.subgroup_size,
    "SubgroupLocalInvocationId": lambda batch: batch.columns % batch.subgroup_size,
    "SubgroupEqMask": _subgroup_mask(np.equal),
    "SubgroupGeMask": _subgroup_mask(np.greater_equal),
    "SubgroupGtMask": _subgroup_mask(np.greater),
    "SubgroupLeMask": _subgroup_mask(np.less_equal),
    "SubgroupLtMask": _subgroup_mask(np.less),
    "DeviceIndex": lambda _: 0,
}


def _narrowed(scalar: Scalar) -> Scalar:
    """One number, if all are the same."""
    array = np.asarray(scalar)
    return array.flat[0] if (array == array.flat[0]).all() else array


def built_in(batch: Batch, name: str, declared: SpirvType) -> Value:
    if name not in _BUILT_INS:
        raise LackingError(f"the built-in variable {name}")
    return mapped(lambda each: _narrowed(each).astype(declared.number), _BUILT_INS[name](batch))
