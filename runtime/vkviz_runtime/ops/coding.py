"""What a quantised operator declares: which of its tensors are codes, and what it would compute in floats."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.quantisation import Quantisation


def unchanged(x: Array, *_: Array | None) -> Array:
    """The twin of an operator that only quantises, or only dequantises."""
    return x


class Coding(NamedTuple):
    """The operator's results are its twin's on the real values of its operands, with those in `results` rounded."""

    twin: Callable[..., Array | list[Array]]  # it takes every operand, with real values in place of codes
    operands: Mapping[int, Quantisation] = MappingProxyType({})  # by number; one of floats is rounded to codes inside
    results: Mapping[int, Quantisation] = MappingProxyType({})

    def rounded_inside(self, operands: Sequence[Array | None]) -> list[int]:
        """The operands that come as floats, and that the operator rounds to codes itself."""
        return [at for at in self.operands if (each := operands[at]) is not None and each.dtype.kind == "f"]

    def real_operands(self, operands: Sequence[Array | None]) -> list[Array | None]:
        """What the twin takes."""
        reals = list(operands)
        for number, quantisation in self.operands.items():
            if (operand := operands[number]) is not None:
                codes = quantisation.rounded(operand) if operand.dtype.kind == "f" else quantisation.codes(operand)
                reals[number] = quantisation.real(codes)
        return reals

    def coded_results(self, reals: Sequence[Array]) -> list[Array]:
        """From what the twin gave. Codes come as floats."""
        return [self.results[at].rounded(real) if at in self.results else real for at, real in enumerate(reals)]
