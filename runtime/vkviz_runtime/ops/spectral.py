"""Fourier transforms. A complex number is a pair along a last dim."""

import math
from typing import Literal

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.functions import Mul, MulAdd
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, operator
from vkviz_runtime.ops.padding import Mode, Pad
from vkviz_runtime.ops.rearranging import Unfold
from vkviz_runtime.ops.rounding import ONE_ROUNDING, Rounding
from vkviz_runtime.ops.rules import require, wrap_dim
from vkviz_runtime.ops.strided import Flip, Narrow, Permute, Transpose
from vkviz_runtime.tensor import Array, DType, TensorSpec

MAX_TRANSFORM = 4096  # points; the table grows with their square

Scaling = Literal["none", "root", "length"]  # what a spectrum is divided by


@operator("cosine_window", (DType.FLOAT32,), Case(length=7), Case(length=8, terms=(0.42, 0.5, 0.08), periodic=False))
class CosineWindow(Composite):
    """Harmonics of a cosine, weighted by `terms` with alternating signs: Hann's, Hamming's or Blackman's window."""

    length: int
    terms: tuple[float, ...] = (0.5, 0.5)
    periodic: bool = True

    def compose(self, do: Steps) -> Shaped:
        return do.table((self.length,), DType.FLOAT32, self._weights)

    def _weights(self) -> Array:
        if self.length == 1:
            return np.ones(1)
        angles = np.linspace(-np.pi, np.pi, self.length, endpoint=not self.periodic)
        multiples: Array = np.outer(angles, range(len(self.terms)))
        cosines: Array = np.cos(multiples)
        return np.asarray(cosines @ np.array(self.terms, float))

    def round_off(self, *_: TensorSpec | None) -> Rounding:
        """The terms cancel at both ends."""
        return Rounding(of_result=2, absolute=2.0**-21)


class _Transform(MatMul):
    """A step: the product with a table of waves. Other runtimes use a fast transform, which rounds in its own way."""

    def round_off(self, a: TensorSpec, b: TensorSpec, bias: TensorSpec | None = None) -> Rounding:
        return super().round_off(a, b)._replace(of_row=b.shape[0].bit_length())


@operator("fourier", FLOATS[:1], Case((3, 5, 2), inverse=True, one_sided=True, scaling="length"))
class Fourier(Composite):
    """The discrete Fourier transform along a dim, cut or padded to `length` first.

    The last dim holds a real number or a complex one. If it is `one_sided`, an `inverse` one gives real numbers.
    """

    dim: int = -2
    length: int | None = None
    inverse: bool = False
    one_sided: bool = False
    scaling: Scaling = "none"

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(len(x.shape) > 1 and x.shape[-1] in (1, 2), "its last dim must hold a real or a complex number")
        rank, parts = len(x.shape), x.shape[-1]
        dim = wrap_dim(self.dim, rank)
        require(dim < rank - 1, "the last dim is no dim of the signal")
        require(self.inverse or parts == 1 or not self.one_sided, "the spectrum of a complex signal has two sides")
        gives_real, size = self.inverse and self.one_sided, x.shape[dim]
        length = self.length if self.length is not None else 2 * (size - 1) if gives_real else size
        require(0 < length <= MAX_TRANSFORM, f"it takes 1 to {MAX_TRANSFORM:,} points, not {length:,}")
        half = length // 2 + 1
        points = min(size, half if gives_real else length)
        results = (length, 1) if gives_real else (half if self.one_sided else length, 2)
        waves = do.table(
            (points * parts, math.prod(results)), DType.FLOAT32, lambda: self._waves(length, (points, parts), results)
        )
        x = x if points == size else do(Narrow(dim, 0, points), x)
        x = x if dim == rank - 2 else do(Permute((dim,), (-2,)), x)
        others = x.shape[:-2]
        y = do.reshape(do(_Transform(), do.reshape(x, *others, points * parts), waves), *others, *results)
        return y if dim == rank - 2 else do(Permute((-2,), (dim,)), y)

    def _waves(self, length: int, given: tuple[int, int], results: tuple[int, int]) -> Array:
        """What each part of each point adds to each part of each result."""
        points = np.arange(given[0])
        turns = np.outer(points, np.arange(results[0])) % length
        angles = np.arange(length) * ((2 if self.inverse else -2) * np.pi / length)
        # At a quarter turn one of the two is exactly zero, so that a real signal's first and last bins stay real.
        cosines, sines = (np.where(np.abs(each) < 1e-12, 0, each)[turns] for each in (np.cos(angles), np.sin(angles)))
        of_each_part = [(cosines, sines), (-sines, cosines)][: given[1]]
        waves = np.stack([np.stack(pair[: results[1]], -1) for pair in of_each_part], 1)
        if self.inverse and self.one_sided:  # all but the ends also stand for their mirror images
            waves[2 * points % length != 0] *= 2
        divisor: float = {"none": 1, "root": length**0.5, "length": length}[self.scaling]
        return waves / divisor


@operator("spectrum", FLOATS, Case((3, 8)), Case((5, 3), dim=0, length=7, one_sided=False, scaling="root"))
class Spectrum(Composite):
    """`fourier` of a real signal that has no last dim for parts."""

    dim: int = -1
    length: int | None = None
    one_sided: bool = True
    scaling: Scaling = "none"

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(x.shape, "a scalar has no spectrum")
        fourier = Fourier(wrap_dim(self.dim, len(x.shape)), self.length, False, self.one_sided, self.scaling)
        return fourier.compose(do, do.reshape(x, *x.shape, 1))


@operator("framed_fourier", FLOATS[:1], Case((2, 19, 1), (6,), hop=3))
class FramedFourier(Composite):
    """`fourier` of windowed frames of [batch, time, parts], as [batch, frames, bins, 2]: ONNX's form of `stft`."""

    hop: int
    length: int | None = None
    one_sided: bool = True

    def compose(self, do: Steps, signal: Shaped, window: Shaped | None = None) -> Shaped:
        require(len(signal.shape) in (2, 3), "its signal needs the dims batch, time and parts")
        signal = signal if len(signal.shape) == 3 else do.reshape(signal, *signal.shape, 1)
        length = self.length if self.length is not None else math.prod(window.shape) if window else signal.shape[1]
        frames = do(Unfold(1, length, self.hop), signal)
        if window:
            require(
                window.shape == (length,), f"a window of shape {list(window.shape)} does not fit frames of {length}"
            )
            frames = do(Mul(), frames, window)
        return do(Fourier(one_sided=self.one_sided), do(Transpose(), frames))


@operator("mel_weights", (DType.FLOAT32,), Case(bands=4, length=32, rate=8000, low=100, high=4000))
class MelWeights(Composite):
    """Triangles that sum the bins of a spectrum of `length` points into bands, spaced as ONNX spaces them."""

    bands: int
    length: int
    rate: float
    low: float
    high: float
    dtype: DType = DType.FLOAT32

    def compose(self, do: Steps) -> Shaped:
        require(self.rate > 0 and 0 <= self.low <= self.high < math.inf, "its frequencies are not in order")
        return do.table((self.length // 2 + 1, self.bands), self.dtype, self._triangles)

    def _triangles(self) -> Array:
        mels = np.linspace(math.log1p(self.low / 700), math.log1p(self.high / 700), self.bands + 2, endpoint=False)
        edges = 700 * np.expm1(mels) * (self.length + 1) // self.rate
        bins, left, peak, right = np.arange(self.length // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
        rising: Array = (bins - left) / (peak - left).clip(1)
        falling: Array = (right - bins) / (right - peak).clip(1)
        return np.where(bins == peak, 1, np.where(bins < peak, rising, falling).clip(0))

    def round_off(self, *_: TensorSpec | None) -> Rounding:
        return ONE_ROUNDING


@operator("stft", FLOATS, Case((2, 23), (6,), length=8, hop=3, centring="reflect"), Case((19,), length=6, hop=2))
class Stft(Composite):
    """The `spectrum` of windowed frames, as [..., bins, frames, 2]. `centring` pads the signal by half a frame."""

    length: int
    hop: int
    window_length: int | None = None  # of a rectangular one, if none is given
    centring: Mode | None = None
    one_sided: bool = True
    scaling: Scaling = "none"

    def compose(self, do: Steps, signal: Shaped, window: Shaped | None = None) -> Shaped:
        require(signal.shape, "a scalar is no signal")
        if self.centring:
            signal = do(Pad((self.length // 2,) * 2, (-1,), self.centring), signal)
        frames = do(Unfold(-1, self.length, self.hop), signal)
        if not window and self.window_length not in (None, self.length):
            window = do.table((self.window_length or 0,), DType.FLOAT32, lambda: np.ones(self.window_length or 0))
        if window:
            fits = len(window.shape) == 1 and window.shape[0] <= self.length
            require(fits, f"a window of shape {list(window.shape)} does not fit frames of {self.length}")
            spare = self.length - window.shape[0]
            frames = do(Mul(), frames, do(Pad((spare // 2, spare - spare // 2)), window) if spare else window)
        return do(Transpose(-3, -2), do(Spectrum(one_sided=self.one_sided, scaling=self.scaling), frames))


@operator("complex_mul", FLOATS, Case((3, 5, 2), (5, 2)))
class ComplexMul(Composite):
    """The product of complex numbers that are (real, imaginary) pairs along the last dim."""

    def compose(self, do: Steps, a: Shaped, b: Shaped) -> Shaped:
        require(a.shape[-1:] == b.shape[-1:] == (2,), "the last dim of both operands must be a pair")
        real, imaginary = (do(Narrow(-1, part, 1), b) for part in (0, 1))
        signed = do(Mul(), imaginary, do.table((2,), b.dtype, lambda: (-1, 1)))
        return do(MulAdd(), do(Mul(), a, real), do(Flip((-1,)), a), signed)
