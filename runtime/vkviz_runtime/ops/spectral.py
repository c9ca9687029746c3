"""Fourier transforms of real signals. A complex number is a pair along a last dim."""

from typing import Literal

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.functions import Mul, MulAdd
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, operator
from vkviz_runtime.ops.padding import Mode, Pad
from vkviz_runtime.ops.rearranging import Unfold
from vkviz_runtime.ops.rounding import Rounding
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
        return np.asarray(np.cos(np.outer(angles, np.arange(len(self.terms)))) @ np.array(self.terms, float))

    def round_off(self, *_: TensorSpec | None) -> Rounding:
        """The terms cancel at both ends."""
        return Rounding(of_result=2, absolute=2.0**-21)


@operator("spectrum", FLOATS, Case((3, 8)), Case((5, 3), dim=0, length=7, one_sided=False, scaling="root"))
class Spectrum(Composite):
    """The discrete Fourier transform along a dim, cut or padded to `length` first, as (real, imaginary) pairs."""

    dim: int = -1
    length: int | None = None
    one_sided: bool = True
    scaling: Scaling = "none"

    def compose(self, do: Steps, x: Shaped) -> Shaped:
        require(x.shape, "a scalar has no spectrum")
        rank = len(x.shape)
        dim = wrap_dim(self.dim, rank)
        length = x.shape[dim] if self.length is None else self.length
        require(0 < length <= MAX_TRANSFORM, f"it takes 1 to {MAX_TRANSFORM:,} points, not {length:,}")
        points, bins = min(length, x.shape[dim]), length // 2 + 1 if self.one_sided else length

        def waves() -> Array:
            angles = np.outer(np.arange(points), np.arange(bins)) % length * (-2 * np.pi / length)
            divisor = {"none": 1, "root": length**0.5, "length": length}[self.scaling]
            return np.asarray(np.stack([np.cos(angles), np.sin(angles)], -1) / divisor)

        x = x if points == x.shape[dim] else do(Narrow(dim, 0, points), x)
        x = x if dim == rank - 1 else do(Permute((dim,), (-1,)), x)
        pairs = do(MatMul(), x, do.table((points, 2 * bins), DType.FLOAT32, waves))
        pairs = do.reshape(pairs, *x.shape[:-1], bins, 2)
        return pairs if dim == rank - 1 else do(Permute((-2,), (dim,)), pairs)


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
