"""Tell the outputs of the float model from those of a quantised run that went wrong."""

import dataclasses
from collections.abc import Mapping
from functools import partial

import numpy as np

from vkviz.debug.findings import Finding, Severity
from vkviz.debug.magnitudes import largest_size, masks_in, rms, typical_size
from vkviz.debug.progress import Progress
from vkviz.debug.quantisation.codes import has_codes
from vkviz.debug.quantisation.float_model import FloatModel
from vkviz.debug.quantisation.ranking import Ranker
from vkviz.debug.quantisation.twin import Twin
from vkviz.debug.session import Session
from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array

_DRAWS = 4
_MARGIN = 3  # over the worst draw: in a real model, a few elements of a weight may make most of the loss
_FLOAT_ERROR = 1e-3  # that the float model's own arithmetic may add
_ALIKE = 1e-5


def loss_against(
    session: Session, title: str, outputs: Mapping[str, Array], tensors: Mapping[str, Array], progress: Progress
) -> Finding | None:
    """The finding on the worst quantiser, if quantisation is why these outputs, given by value, are not the model's."""
    if not has_codes(session.graph):
        return None
    try:
        twin = Twin(session, progress)
    except InputError:
        return None
    ours = twin.quantised.values
    if not (twin.layers and outputs) or any(each.shape != ours[name].shape for name, each in outputs.items()):
        return None
    model = FloatModel(title, outputs, tensors)

    def in_float(draw: int | None) -> dict[str, Array]:
        way = twin.leaving_out(set(twin.sites), partial(model.restored, draw=draw))
        return {name: way.real(name) for name in outputs}

    centre, draws = in_float(None), [in_float(draw) for draw in range(_DRAWS)]
    untouched = [name for name in outputs if np.array_equal(draws[0][name], ours[name], equal_nan=True)]
    floats = [name for name in outputs if name not in untouched and ours[name].dtype.kind == "f"]
    if not floats or not all(np.allclose(outputs[name], ours[name], _FLOAT_ERROR, _ALIKE) for name in untouched):
        return None
    if not all(_is_float(outputs[name], ours[name], centre[name], [each[name] for each in draws]) for name in floats):
        return None
    first = Ranker(twin, model).ranking(progress).findings[0]
    opening = f"{title} was taken for the float model's, as it differs from this one just as quantisation explains. "
    return dataclasses.replace(first, severity=Severity.ERROR, message=opening + first.message)


def _is_float(theirs: Array, quantised: Array, centre: Array, draws: list[Array]) -> bool:
    """`centre` is the float twin with unknown weights as their codes have them, and `draws` are with stand-ins."""
    counts = ~masks_in(centre)
    if not np.isfinite(theirs[counts]).all():
        return False

    def less(a: Array, b: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.atleast_1d(np.where(counts, np.subtract(a, b, dtype=np.float64), 0))

    signal, off, from_ours = less(centre, 0 * centre), less(theirs, centre), less(theirs, quantised)
    spread = [less(each, centre) for each in draws]
    # A quantised run that went wrong lies nearer to this model, or agrees with it wherever the fault does not reach.
    if rms(from_ours) < max(min(map(rms, spread)) / 4, 0.7 * rms(off)):
        return False
    agreeing = [(np.abs(each) <= _ALIKE * rms(signal)).mean() for each in (from_ours, less(draws[0], quantised))]
    if agreeing[0] > agreeing[1] + 0.25:
        return False
    if rms(off) < _FLOAT_ERROR * rms(signal):
        return True
    rows = np.abs(signal).max(-1, keepdims=True) + (typical_size(signal) or 1)
    measures = rms, largest_size, lambda error: largest_size(error / rows)
    if any(each(off) > _MARGIN * max(map(each, spread)) + _FLOAT_ERROR * each(signal) for each in measures):
        return False
    return _lean(off, signal) < 0.5 + max(_lean(each, signal) for each in spread)


def _lean(error: Array, signal: Array) -> float:
    """The share of an error's energy that a factor and an offset explain."""
    basis = np.stack([signal.ravel(), np.ones(signal.size)], axis=1)
    fitted = basis @ np.linalg.lstsq(basis, error.ravel())[0]
    return (rms(fitted) / (rms(error) or 1)) ** 2
