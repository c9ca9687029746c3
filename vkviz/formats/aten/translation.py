"""Choose a call's row, by its name and by the types of its tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from vkviz.formats.aten.arithmetic import ARITHMETIC
from vkviz.formats.aten.complex import FROM_REAL, OF_COMPLEX, SIGNALS
from vkviz.formats.aten.executorch import EXECUTORCH
from vkviz.formats.aten.layers import LAYERS
from vkviz.formats.aten.movement import MOVEMENT
from vkviz.formats.aten.quantized import QUANTIZED
from vkviz.formats.draft import Call, Table, call, refusing, translate
from vkviz.formats.stored import FileType, Foreign, is_complex, part_type
from vkviz_runtime.tensor import DType

ATEN = ARITHMETIC | MOVEMENT | LAYERS | SIGNALS | EXECUTORCH | QUANTIZED

_OF_ANY_TYPE = {"_assert_tensor_metadata": ATEN["_assert_tensor_metadata"]}

# PyTorch casts the operand of these to their `dtype` first.
_ACCUMULATING = {"sum", "mean", "prod", "scan", "softmax", "l1_norm", "l2_norm", "p_norm"}


def translation_of(
    keys: Sequence[str],
    parameters: Sequence[str],
    positional: Sequence[Any],
    named: Mapping[str, Any],
    operands: Sequence[FileType],
    results: Sequence[FileType],
) -> Callable[[], Call]:
    """By the row of the first of `keys` that has one."""
    # A row may pass over the parameters that it knows not to matter, so any further argument is refused here.
    if len(positional) > len(parameters):
        return refusing(f"it has {len(positional)} arguments, and vkviz knows {len(parameters)}")
    if unknown := [name for name in named if name not in parameters]:
        return refusing(f"vkviz does not take its argument {unknown[0]}")
    foreign = [each for each in (*operands, *results) if isinstance(each, Foreign)]
    table = _foreign_table(operands, foreign) if foreign else ATEN
    row = next((table[key] for key in keys if key in table), None)
    if row is None:
        return refusing(f"vkviz does not run it on {foreign[0] if foreign else 'real'} tensors")
    translation: Callable[[], Call] = partial(translate, row, positional, named)
    if (
        "dtype" in parameters
        and operands
        and results
        and _changes_category(part_type(operands[0]), part_type(results[0]))
    ):
        return lambda: _cast_first(translation(), part_type(results[0]))
    return translation


def _foreign_table(operands: Sequence[FileType], foreign: Sequence[FileType]) -> Table:
    if not all(map(is_complex, foreign)):
        return _OF_ANY_TYPE
    if not any(map(is_complex, operands)):
        return FROM_REAL
    return OF_COMPLEX if all(map(is_complex, operands)) else {}


def _changes_category(operand: DType, result: DType) -> bool:
    return operand.is_float != result.is_float or (result is DType.BOOL and operand is not DType.BOOL)


def _cast_first(translated: Call, dtype: DType) -> Call:
    if translated.kind not in _ACCUMULATING:
        return translated
    return call("in_type", *translated.operands, operator=translated.kind, how=translated.attributes, dtype=dtype)
