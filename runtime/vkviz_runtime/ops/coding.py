"""What a quantised operator declares: which of its tensors are codes, and what it would compute in floats."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.quantisation import Quantisation


class Coding(NamedTuple):
    """The operator's results are its twin's on the real values of its operands, with those in `results` rounded."""

    twin: Callable[..., Array | list[Array]]  # it takes every operand, with real values in place of codes
    operands: Mapping[int, Quantisation] = MappingProxyType({})  # by number; one of floats is rounded to codes inside
    results: Mapping[int, Quantisation] = MappingProxyType({})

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
