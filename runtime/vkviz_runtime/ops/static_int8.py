"""Layers between int8 tensors, each with one scale and zero point that were fixed when the model was calibrated."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.ops.coding import Coding
from vkviz_runtime.ops.convolution import ConvolutionAttributes
from vkviz_runtime.ops.elementwise import apply_formula
from vkviz_runtime.ops.integer_products import IN_INTEGERS, IntegerConvolution
from vkviz_runtime.ops.lowering import Lowering
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import Case, Operand, Operator, codes, has_attributes, listed, operator, scales_of
from vkviz_runtime.ops.quantized_linear import QuantizedLinear, linear
from vkviz_runtime.ops.rearranging import ShufflePixels
from vkviz_runtime.ops.reshaping import Reshape
from vkviz_runtime.ops.rounding import ARITHMETIC, Rounding, Total, summed
from vkviz_runtime.ops.rules import broadcast, require, require_float
from vkviz_runtime.ops.strided import Permute, Slice
from vkviz_runtime.ops.windows import per_dim
from vkviz_runtime.tensor import LANES, Array, DType, Shape, Tensor, TensorSpec
from vkviz_runtime.tensor.quantisation import Quantisation
from vkviz_runtime.trace.commands import Parameter

_LEAST, _MOST = -128, 127
_TYPES = (DType.FLOAT32,)  # of scales and biases
_EXAMPLE = {"x_scale": 0.02, "x_zero": -9, "out_scale": 0.03, "out_zero": 5}
_OF_SUMS = _EXAMPLE | {"out_scale": 3.1}


def _to_codes(real: str) -> str:
    """In GLSL."""
    return f"clamp(roundEven(max({real}, low) * inverse_scale) + out_zero, {_LEAST}.0, {_MOST}.0)"


def _of_int8(scales: float | Array, zero: int = 0) -> Quantisation:
    return Quantisation(scales, zero, _LEAST, _MOST)


@has_attributes
class StaticInt8(Operator):
    x_scale: float = 1
    x_zero: int = 0
    out_scale: float | None = 1  # a layer with weights may have none, and then gives floats
    out_zero: int = 0
    relu: bool = False

    @abstractmethod
    def coding(self, *operands: Any, **_: Any) -> Coding: ...

    def reference(self, *operands: Array | None) -> list[Array]:
        coding = self.coding(*operands)
        return coding.coded_results(listed(coding.twin(*coding.real_operands(operands))))

    def round_off(self, *operands: Any, **_: Any) -> Rounding:
        return ARITHMETIC

    def _require_codes(self, *operands: TensorSpec, may_give_floats: bool = False) -> None:
        for each in operands:
            require(each.dtype is DType.INT8, f"it takes int8, not {each.dtype}")
        require(may_give_floats or self.out_scale is not None, "it needs the scale of its result")
        for scale in self.x_scale, self.out_scale:
            require(scale is None or 0 < scale < math.inf, f"a scale must be above 0, unlike {scale}")
        for zero in self.x_zero, self.out_zero:
            require(_LEAST <= zero <= _MOST, f"the zero point {zero} is no int8")

    def _coding(self, twin: Any, *others: Quantisation) -> Coding:
        """`twin` is without the ReLU. `others` are of the operands after the first."""

        def activated(*operands: Array | None) -> Array:
            real: Array = twin(*operands)
            return np.maximum(real, 0) if self.relu else real

        results = {} if self.out_scale is None else {0: _of_int8(self.out_scale, self.out_zero)}
        return Coding(activated, dict(enumerate([_of_int8(self.x_scale, self.x_zero), *others])), results)

    @property
    def _parameters(self) -> dict[str, Parameter]:
        return {
            "x_scale": float(self.x_scale),
            "x_zero": self.x_zero,
            "inverse_scale": 1 / (self.out_scale or 1),
            "out_zero": self.out_zero,
            "low": 0.0 if self.relu else -math.inf,
        }


@operator("int8_requantize", _TYPES, Case(codes(2, 5, 7), **_EXAMPLE, relu=True))
class Int8Requantize(StaticInt8):
    """The same real values, or their `relu`, under another scale and zero point."""

    def infer(self, x: TensorSpec) -> TensorSpec:
        self._require_codes(x)
        return x

    def coding(self, x: Array) -> Coding:
        return self._coding(lambda x: x)

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        apply_formula(to, _to_codes("(a - x_zero) * x_scale"), True, {"a": x}, out, self._parameters)


@operator("int8_shuffle_pixels", _TYPES, Case(codes(1, 8, 3, 5), **_EXAMPLE, block=2))
class Int8ShufflePixels(StaticInt8):
    """`shuffle_pixels`, and then `int8_requantize`."""

    block: int = 1

    def infer(self, x: TensorSpec) -> TensorSpec:
        self._require_codes(x)
        return ShufflePixels(self.block).infer(x)

    def coding(self, x: Array) -> Coding:
        return self._coding(ShufflePixels(self.block).reference)

    def lower(self, to: Lowering, x: Tensor, *, out: Tensor) -> None:
        requantize = Int8Requantize(self.x_scale, self.x_zero, self.out_scale, self.out_zero, self.relu)
        to.apply(requantize, *to.apply(ShufflePixels(self.block), x), into=[out])


@operator("int8_add", _TYPES, Case(codes(2, 5, 7), codes(5, 1), **_EXAMPLE, y_scale=0.011, y_zero=3, alpha=0.7))
class Int8Add(StaticInt8):
    """x + alpha * y, of their real values."""

    y_scale: float = 1
    y_zero: int = 0
    alpha: float = 1

    def infer(self, x: TensorSpec, y: TensorSpec) -> TensorSpec:
        self._require_codes(x, y)
        return x._replace(shape=broadcast(x.shape, y.shape))

    def coding(self, x: Array, y: Array) -> Coding:
        return self._coding(lambda x, y: x + self.alpha * y, _of_int8(self.y_scale, self.y_zero))

    def lower(self, to: Lowering, x: Tensor, y: Tensor, *, out: Tensor) -> None:
        parameters = self._parameters | {"y_scale": float(self.alpha * self.y_scale), "y_zero": self.y_zero}
        formula = _to_codes("(a - x_zero) * x_scale + (b - y_zero) * y_scale")
        apply_formula(to, formula, True, {"a": x, "b": y}, out, parameters)


class _WithWeights(StaticInt8):
    """The weight has a scale for each output channel and no zero point. Scales and bias may be padded."""

    def _result(self, shape: Shape, channels: int, scales: TensorSpec, bias: TensorSpec | None) -> TensorSpec:
        require_float(scales, bias)
        for each in filter(None, (scales, bias)):
            require(
                each.rank == 1 and each.numel >= channels, f"{list(each.shape)} numbers do not fit {channels} outputs"
            )
        return TensorSpec(shape, scales.dtype if self.out_scale is None else DType.INT8)

    def _kernel(self, scales: Tensor, bias: Tensor | None) -> Kernel:
        defines = IN_INTEGERS | {"X_ZERO": "x_zero"}
        return Kernel("", {}, {"sum_scales": scales, "bias": bias}, parameters=self._parameters, defines=defines)


@operator(
    "int8_linear",
    _TYPES,
    Case(codes(2, 5, 37), codes(7, 37), scales_of(8), (8,), **_OF_SUMS | {"out_scale": 7.3}, relu=True),
    Case(Operand((5, 12), -3, 3), codes(6, 12), scales_of(6), **_EXAMPLE | {"out_scale": None}),
)
class Int8Linear(_WithWeights):
    """x @ (weight * scales)' + bias, with exact sums. Floats in x become codes first."""

    def infer(
        self, x: TensorSpec, weight: TensorSpec, scales: TensorSpec, bias: TensorSpec | None = None
    ) -> TensorSpec:
        self._require_codes(weight, *([] if x.dtype.is_float else [x]), may_give_floats=True)
        require(weight.rank == 2, f"its weight must be a matrix, unlike {list(weight.shape)}")
        result = self._result(
            MatMul(transpose_b=True).result_shape(x.shape, weight.shape), weight.shape[0], scales, bias
        )
        return result._replace(dtype=x.dtype) if x.dtype.is_float and result.dtype.is_float else result

    def coding(self, x: Array, weight: Array, scales: Array, bias: Array | None = None) -> Coding:
        def twin(x: Array, weight: Array, scales: Array, bias: Array | None = None) -> Array:
            return linear(x, weight, bias)

        return self._coding(twin, _of_int8(scales[: len(weight), np.newaxis]))

    def round_off(
        self, x: TensorSpec, weight: TensorSpec, scales: TensorSpec, bias: TensorSpec | None = None
    ) -> Rounding:
        return summed(Total(x.shape[-1], bias=3 if bias else None))  # PyTorch's modules sum real values

    def lower(
        self, to: Lowering, x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None = None, *, out: Tensor
    ) -> None:
        if x.dtype.is_float:
            floats, x = x, to.scratch("codes", x.shape, DType.INT8)
            rounding = Int8Requantize(out_scale=self.x_scale, out_zero=self.x_zero)
            rounding.lower(to, floats, out=x)
        QuantizedLinear().multiply(to, self._kernel(scales, bias), x, weight, out)


@operator(
    "int8_convolution",
    _TYPES,
    Case(codes(2, 3, 9, 7), codes(5, 20), scales_of(8), (8,), **_OF_SUMS, kernel=(3, 2), pads=(1,), relu=True),
    Case(codes(1, 8, 5, 7), codes(3, 3, 8), scales_of(8), (8,), **_OF_SUMS, kernel=(3,), stride=(2,), groups=8),
    Case(codes(1, 6, 3, 4), codes(10, 12), scales_of(12), **_OF_SUMS, kernel=(2,), groups=2, transposed=True),
)
class Int8Convolution(ConvolutionAttributes, _WithWeights):
    """In two dims, with exact sums. The weight is [outputs, taps * inputs], or depthwise [height, width, outputs]."""

    kernel: tuple[int, ...] = (1,)

    @property
    def _convolution(self) -> IntegerConvolution:
        return self.as_plain(IntegerConvolution)

    def _unfolding(self, x: Shape, weight: Shape) -> list[Operator]:
        """The steps that give the weight PyTorch's arrangement."""
        kernel = per_dim("kernel", self.kernel, 2)
        if len(weight) == 3:
            require(weight[:2] == kernel, f"its weight {list(weight)} does not have a kernel of {list(kernel)}")
            return [Permute((2, 0, 1)), Reshape((weight[2], 1, *kernel))]
        given, taken = weight[0] // self.groups, x[-3] // self.groups
        fits = 0 <= weight[1] - math.prod(kernel) * taken < LANES  # its rows may be padded to whole quads
        require(fits, f"a weight of shape {list(weight)} does not fit {x[-3]} channels and a kernel of {list(kernel)}")
        by_group = [Slice((0,), (math.prod(kernel) * taken,), (1,)), Reshape((self.groups, given, *kernel, taken))]
        if self.transposed:
            return [*by_group, Permute((0, 4, 1, 2, 3)), Reshape((self.groups * taken, given, *kernel))]
        return [*by_group, Permute((0, 1, 4, 2, 3)), Reshape((weight[0], taken, *kernel))]

    def infer(
        self, x: TensorSpec, weight: TensorSpec, scales: TensorSpec, bias: TensorSpec | None = None
    ) -> TensorSpec:
        self._require_codes(x, weight, may_give_floats=True)
        fits = x.rank in (3, 4) and weight.rank in (2, 3) and self.groups > 0
        require(fits, f"a weight of shape {list(weight.shape)} does not fit an input of shape {list(x.shape)}")
        for step in self._unfolding(x.shape, weight.shape):
            (weight,) = listed(step.infer(weight))
        shape = self._convolution.result_shape(x, weight)
        return self._result(shape, shape[-3], scales, bias)

    def coding(self, x: Array, weight: Array, scales: Array, bias: Array | None = None) -> Coding:
        def twin(x: Array, weight: Array, scales: Array, bias: Array | None = None) -> Array:
            for step in self._unfolding(x.shape, weight.shape):
                (weight,) = listed(step.reference(weight))
            sums = self._convolution.sums(x, weight)
            return sums if bias is None else sums + bias[: sums.shape[-3], np.newaxis, np.newaxis]

        by_channel = scales[: weight.shape[2]] if weight.ndim == 3 else scales[: len(weight), np.newaxis]
        return self._coding(twin, _of_int8(by_channel))

    def round_off(
        self, x: TensorSpec, weight: TensorSpec, scales: TensorSpec, bias: TensorSpec | None = None
    ) -> Rounding:
        terms = x.shape[-3] // self.groups * math.prod(per_dim("kernel", self.kernel, 2))
        return summed(Total(terms, bias=3 if bias else None))

    def lower(
        self, to: Lowering, x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor | None = None, *, out: Tensor
    ) -> None:
        label = "transposed-filters" if self.transposed else "filters"
        filters = to.rearranged(weight, label, *self._unfolding(x.shape, weight.shape))
        self._convolution.convolve(to, self._kernel(scales, bias), x, filters, out)
