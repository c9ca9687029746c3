"""Tell a wrong result from an ill-conditioned one, by jolting the reference as hard as rounding may."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from vkviz.debug.compare.rounding import Rounding, typical_size
from vkviz.debug.compare.values import reference_results
from vkviz_runtime.graph import Array, Node
from vkviz_runtime.plan.inference import Inference

# A seed and a sign. Opposite jolts are sure to cross a tie or a step; the first pair also drifts, as truncation does.
_TRIALS = ((0, 1), (0, -1), (1, 1), (1, -1), (2, 1))
_MARGIN = 4


def explained_by_conditioning(
    inference: Inference,
    nodes: Sequence[Node],
    name: str,
    expected: Array,
    observed: Callable[[str], Array],
    rounding: Callable[[Node, str], Rounding],
) -> Iterator[Array]:
    """How far each element of `name` may move, after each of a few trials, as each can only widen it.

    `nodes` lead to it from observed values, and end with its own.
    """
    own = rounding(nodes[-1], name)
    spread = np.zeros(expected.shape)
    for seed, sign in _TRIALS:
        jolted = _jolted(inference, nodes, observed, rounding, np.random.default_rng(seed), sign, drifts=seed == 0)
        if name in jolted:
            with np.errstate(invalid="ignore"):
                np.fmax(spread, abs(np.subtract(jolted[name], expected, dtype=np.float64)), out=spread)
        if not own.stored.is_float:  # a tie may go to any of the tied
            yield np.where(spread > 0, np.inf, 0)
        elif len(nodes) > 1 or own.of_typical:  # in so few trials, a sum's jolts may all have cancelled
            yield (spread + typical_size(spread, quantile=0.75)) * _MARGIN
        else:
            yield _MARGIN * spread


def _jolted(
    inference: Inference,
    nodes: Sequence[Node],
    observed: Callable[[str], Array],
    rounding: Callable[[Node, str], Rounding],
    random: np.random.Generator,
    sign: int,
    drifts: bool,
) -> dict[str, Array]:
    values: dict[str, Array] = {}

    def noise(array: Array, most: float) -> Array:
        return np.asarray(np.multiply(random.random(array.shape, np.float32) - 0.5, 2 * sign * most, dtype=np.float64))

    for node in nodes:
        share = rounding(node, node.outputs[0]).backward
        inputs = {name: values[name] if name in values else observed(name) for name in node.inputs if name}
        with np.errstate(all="ignore"):
            for name, array in inputs.items():
                is_exponent = str(node.kind).startswith("pow") and name == node.inputs[1]  # a whole one must stay so
                if array.dtype.kind == "f" and share and not is_exponent:
                    inputs[name] = (noise(array, share) + 1) * array
            results = reference_results(inference, node, inputs.__getitem__)
            if results is None:
                return {}
            for name, array in results.items():
                if array.dtype.kind == "f" and node is not nodes[-1]:
                    allowed = rounding(node, name)
                    jolt = allowed.allowance(array, typical_size(array)) * noise(array, 1 / _MARGIN)
                    array = (array + np.nan_to_num(jolt, posinf=0, neginf=0)) * (1 + sign * drifts * allowed.step / 2)
                values[name] = array
    return values
