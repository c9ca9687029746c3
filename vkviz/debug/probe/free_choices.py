"""Results that a runtime may choose freely: any scale suits a block of zeros, such as a row of padding."""

from collections.abc import Mapping

import numpy as np

from vkviz.debug.compare.agreement import default_tolerance
from vkviz.debug.compare.values import reference_results
from vkviz.debug.findings import Finding, Kind
from vkviz.debug.session import Session
from vkviz_runtime.graph import Array

_SMALLEST_SCALE = 2.0**-14  # runtimes raise a smaller one to about this, so that float16 can hold it
_FAINT = 8  # times below the largest scale


def is_free_choice(finding: Finding, reference: Session, tensors: Mapping[str, Array]) -> bool:
    """Whether it blames a quantiser that differs from the reference only for blocks of zeros, or all but zeros."""
    node = reference.graph.nodes_by_name.get(finding.node)
    if node is None or node.kind != "choose_quantization" or finding.kind is not Kind.WRONG_VALUES:
        return False
    source = node.reads[0]
    x = tensors[source] if source in tensors else reference.runner.read([source])[source]

    def chosen_for(array: Array) -> dict[str, Array]:
        return reference_results(reference.plan.inference, node, lambda _: array) or {}

    right, scale = chosen_for(x), node.outputs[0]
    if not right or scale not in tensors or not np.all(tensors[scale] > 0):
        return False
    is_blank = chosen_for(x != 0)[scale] == chosen_for(np.zeros_like(x))[scale]
    # Where every block is that faint, the raised scale does lose the signal.
    is_faint = np.maximum(right[scale], tensors[scale]) <= min(_SMALLEST_SCALE, right[scale].max() / _FAINT)
    matters = ~(is_blank | is_faint)

    def agrees(name: str) -> bool:
        got, expected = tensors[name][matters].astype(float), right[name][matters]
        if name == scale:
            return np.allclose(got, expected, rtol=default_tolerance(reference.plan), atol=0)
        return np.allclose(got, expected, rtol=0, atol=1)  # a zero point may round either way

    return not matters.all() and all(agrees(name) for name in node.outputs if name in tensors)
