"""What spectrograms and rotary embeddings need of complex numbers, and the window functions.

A complex tensor is read as a float one with a further last dim, of the real and the imaginary part.
"""

from typing import Any

from vkviz.formats.aten.movement import MOVEMENT, PAD_MODES
from vkviz.formats.draft import Call, Table, call, refuse_unless
from vkviz_runtime.graph import Ref

_SCALINGS = ("none", "root", "length")  # by ATen's number for each
_NORMS = {None: "none", "backward": "none", "ortho": "root", "forward": "length"}
_BLIND_TO_PAIRS = "alias _assert_tensor_metadata _clone_dim_order clone contiguous detach lift_fresh resolve_conj"


def _stft(
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
    *,
    centring: str | None = None,
) -> Call:
    refuse_unless(not align_to_window, "it aligns the frames to the window")
    how = {"window_length": win_length, "centring": centring, "one_sided": onesided is not False}
    hop = n_fft // 4 if hop_length is None else hop_length
    return call("stft", x, window, length=n_fft, hop=hop, **how, scaling="root" if normalized else "none")


def _centred_stft(
    x: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    *rest: Any,
) -> Call:
    return _stft(x, n_fft, hop_length, win_length, window, *rest, centring=PAD_MODES[pad_mode] if center else None)


def _real_to_complex(x: Any, dims: Any, normalization: int, onesided: bool) -> Call:
    refuse_unless(len(dims) == 1, "it transforms several dims")
    return call("spectrum", x, dim=dims[0], one_sided=onesided, scaling=_SCALINGS[normalization])


def _window(length: Any, periodic: bool, *terms: float) -> Call:
    return call("cosine_window", length=length, terms=terms, periodic=periodic)


def _dim(dim: int) -> int:
    """One that counts from the end must pass over the pairs."""
    return dim - 1 if dim < 0 else dim


def _dims(dims: Any) -> list[int]:
    return [_dim(dim) for dim in (dims if isinstance(dims, list | tuple) else [dims])]


def _termwise(kind: str, a: Any, b: Any, alpha: Any) -> Call:
    refuse_unless(isinstance(b, Ref), "it adds a number to complex ones")
    return call(kind, a, b, alpha=alpha)


# These take real tensors alone. What follows a window's own arguments (dtype, layout, device) does not matter.
SIGNALS: Table = {
    "stft": _stft,
    "stft.center": _centred_stft,
    "hann_window": lambda length, periodic=True, **_: _window(length, periodic, 0.5, 0.5),
    "hamming_window": lambda length, periodic=True, alpha=0.54, beta=0.46, **_: _window(length, periodic, alpha, beta),
    "blackman_window": lambda length, periodic=True, **_: _window(length, periodic, 0.42, 0.5, 0.08),
}

FROM_REAL: Table = {
    "stft": _stft,
    "stft.center": _centred_stft,
    "fft_rfft": lambda x, n=None, dim=-1, norm=None: call("spectrum", x, dim=dim, length=n, scaling=_NORMS[norm]),
    "_fft_r2c": _real_to_complex,
    "view_as_complex": lambda pairs: call("copy", pairs),
}

# Every tensor that these take is complex.
OF_COMPLEX: Table = {
    **{name: MOVEMENT[name] for name in _BLIND_TO_PAIRS.split()},
    "view_as_real": lambda x: call("copy", x),
    "real": lambda x: call("select", x, dim=-1, index=0),
    "imag": lambda x: call("select", x, dim=-1, index=1),
    "abs": lambda x: call("l2_norm", x, dims=[-1]),
    "neg": lambda x: call("neg", x),
    "add": lambda a, b, alpha=1: _termwise("add", a, b, alpha),
    "sub": lambda a, b, alpha=1: _termwise("sub", a, b, alpha),
    "mul": lambda a, b: call("complex_mul" if isinstance(b, Ref) else "mul", a, b),
    **dict.fromkeys(
        ("view", "reshape", "_unsafe_view", "et_view"), lambda x, size: call("reshape", x, shape=[*size, 2])
    ),
    "expand": lambda x, size, implicit=False: call("expand", x, shape=[*size, 2]),
    "slice": lambda x, dim=0, *rest: MOVEMENT["slice"](x, _dim(dim), *rest),
    "select": lambda x, dim, index: MOVEMENT["select"](x, _dim(dim), index),
    "squeeze": lambda x, dim=None: MOVEMENT["squeeze"](x, None if dim is None else _dims(dim)),
    "unsqueeze": lambda x, dim: MOVEMENT["unsqueeze"](x, _dim(dim)),
    "transpose": lambda x, dim0, dim1: MOVEMENT["transpose"](x, _dim(dim0), _dim(dim1)),
    "permute": lambda x, dims: MOVEMENT["permute"](x, [*_dims(dims), -1]),
    "cat": lambda parts, dim=0: MOVEMENT["cat"](parts, _dim(dim)),
    "sym_size": lambda x, dim: MOVEMENT["sym_size"](x, _dim(dim)),
}
