"""ONNX's operators along time: recurrent layers and Fourier transforms."""

from functools import partial
from typing import Any

from vkviz.formats.draft import Call, Table, call
from vkviz.formats.onnx.arguments import as_number
from vkviz.formats.onnx.weights import element_type
from vkviz_runtime.graph import Ref

# Each activation's operator, and what that calls the alpha and the beta that it takes, with their defaults.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (name, {}) for name in ("relu", "tanh", "sigmoid", "softsign", "softplus")},
    "affine": ("affine", {"alpha": 1, "beta": 0}),
    "leakyrelu": ("leaky_relu", {"slope": 0.01}),
    "thresholdedrelu": ("threshold", {"limit": 1}),
    "scaledtanh": ("scaled_tanh", {"alpha": 1, "beta": 1}),
    "hardsigmoid": ("hardsigmoid", {"alpha": 0.2, "beta": 0.5}),
    "elu": ("elu", {"alpha": 1}),
}


def _activations(names: list[bytes], alphas: list[float], betas: list[float]) -> list[tuple[str, dict[str, float]]]:
    """Each takes the next alpha and beta only if it has a use for them."""
    queues, chosen = (iter(alphas), iter(betas)), []
    for name in names:
        kind, defaults = _ACTIVATIONS[name.decode(errors="replace").lower()]
        chosen.append((kind, {key: next(queue, defaults[key]) for key, queue in zip(defaults, queues, strict=False)}))
    return chosen


def _recurrent(
    cell: str,
    x: Ref,
    of_input: Ref,
    of_hidden: Ref,
    biases: Ref | None = None,
    lengths: Ref | None = None,
    hidden: Ref | None = None,
    memory: Ref | None = None,
    peepholes: Ref | None = None,
    *,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    input_forget: int = 0,
    clip: float | None = None,
    activations: Any = (),
    activation_alpha: Any = (),
    activation_beta: Any = (),
) -> Call:
    return call(
        "recurrent_layer",
        *(x, of_input, of_hidden, biases, hidden, memory, peepholes, lengths),
        cell=cell,
        backwards={"forward": False, "reverse": True, "bidirectional": False}[direction],
        batch_first=layout,
        activations=_activations(activations, activation_alpha, activation_beta),
        clip=clip,
        coupled=input_forget,
        resets_first=cell == "gru" and not linear_before_reset,
    )


def _fourier(
    x: Ref,
    length: Ref | None = None,
    dim: Ref | None = None,
    *,
    opset: int,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Call:
    how = {"inverse": inverse, "one_sided": onesided, "scaling": "length" if inverse else "none"}
    return call("fourier", x, dim=as_number(dim, -2 if opset >= 20 else axis), length=as_number(length), **how)


def _mel_weights(*operands: Ref, output_datatype: int = 1) -> Call:
    numbers = dict(zip(("bands", "length", "rate", "low", "high"), map(as_number, operands), strict=False))
    return call("mel_weights", **numbers, dtype=element_type(output_datatype))


SIGNALS: Table = {
    "LSTM": partial(_recurrent, "lstm"),
    "GRU": partial(_recurrent, "gru"),
    "RNN": partial(_recurrent, "plain"),
    "DFT": _fourier,
    "STFT": lambda signal, hop, window=None, length=None, *, onesided=1: call(
        "framed_fourier", signal, window, hop=as_number(hop), length=as_number(length), one_sided=onesided
    ),
    "MelWeightMatrix": _mel_weights,
}
