"""How far rounding moves a model's outputs: the reference runs again, with every float nudged a little."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vkviz.debug.compare.values import last_reads, reference_results
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz_runtime.graph import Array, DType
from vkviz_runtime.ops.operator import widened
from vkviz_runtime.ops.write_view import is_view

_TRIALS = 3
_NUDGE = 2.0**-19  # small enough that outputs answer linearly, and large enough to outlast a cast to float32
_MEAN_CUT = 0.72  # of the largest error of rounding to nearest


class Sensitivity(NamedTuple):
    """Of one output. Each change is for a relative rounding error of 1, and scales with it."""

    truth: Array
    noise: Array  # with each float off at random; the first dim counts the trials
    drift: Array  # with each float that a float16 texture holds cut towards zero, as a texture may do


def sensitivities(session: Session, progress: Progress) -> dict[str, Sensitivity]:
    """By output, for the current call. An output behind a node that has no reference is left out."""
    graph, inference, places = session.graph, session.plan.inference, session.plan.places
    random = np.random.default_rng(0)

    def at_random(_name: str, array: Array) -> Array:
        return np.asarray(array * (1 + _NUDGE * (2 * random.random(array.shape) - 1)))

    def truncated(name: str, array: Array) -> Array:
        tensor = places[name].tensor if name in places else None
        is_cut = tensor and tensor.layout.is_texture and tensor.stored is DType.FLOAT16
        return array * (1 - _MEAN_CUT * _NUDGE) if is_cut else array

    def given(name: str) -> Array:
        if name in graph.constants:
            return widened(graph.constants[name].read(), inference.specs[name])
        return widened(session.inputs[name] if name in session.inputs else session.tensor(name), inference.specs[name])

    def outputs(nudged: Callable[[str, Array], Array]) -> dict[str, Array]:
        def rounded(name: str, array: Array) -> Array:
            # Whole numbers are counts and masks, which come out exactly.
            return np.where(array == np.rint(array), array, nudged(name, array)) if array.dtype.kind == "f" else array

        def value(name: str) -> Array:
            return values[name] if name in graph.producers else rounded(name, given(name))

        values: dict[str, Array] = {}
        for node in progress.through(nodes, len(nodes)):
            if all(name in values for name in node.reads if name in graph.producers):
                results = reference_results(inference, node, value) or {}
                is_exact = is_view(type(inference.operators[node.name]))
                values |= {name: array if is_exact else rounded(name, array) for name, array in results.items()}
            for name in set(released[node.name]).difference(graph.output_values.values()):
                values.pop(name, None)
        return values

    nodes = [node for node in graph.nodes if node.name in inference.operators]
    released = last_reads(nodes)
    with np.errstate(all="ignore"):
        truth, drifted = outputs(lambda _name, array: array), outputs(truncated)
        trials = [outputs(at_random) for _ in range(_TRIALS)]

        def change(run: dict[str, Array], name: str) -> Array:
            return np.asarray(np.nan_to_num((run[name] - truth[name]) / _NUDGE, posinf=0, neginf=0))

        return {
            port: Sensitivity(truth[name], np.stack([change(each, name) for each in trials]), change(drifted, name))
            for port, name in graph.output_values.items()
            if all(name in each for each in (truth, drifted, *trials)) and truth[name].dtype.kind == "f"
        }
