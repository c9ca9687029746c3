"""The findings for a tensor that rounding does not explain."""

from collections.abc import Callable, Sequence

import numpy as np

from vkviz.debug.compare import explaining, patterns
from vkviz.debug.compare.envelope import Bias
from vkviz.debug.compare.explaining import count_of, first_of, listing, spelled
from vkviz.debug.compare.gaps import Gap
from vkviz.debug.compare.values import operands_of, reference_results
from vkviz.debug.compare.witness import Witness
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Array, Layout, Node

FindGroups = Callable[[Node, str], Sequence[patterns.Groups]]


def wrong_values(
    gap: Gap,
    values: Callable[[str], Array],
    got: Array,
    expected: Array,
    wrong: Array,
    bias: Bias | None,
    groups: Sequence[patterns.Groups],
    is_near: Callable[[Array], bool],
) -> Finding:
    """`is_near` says whether `got` would be right for another expectation."""
    witness, node, name = gap.witness, gap.nodes[-1], gap.name
    operator = witness.plan.inference.operators[node.name]
    kind, severity = Kind.WRONG_VALUES, Severity.ERROR
    message = f"In {witness.source}, {name} is wrong on its own inputs"
    if bias and (not wrong.any() or (bias.is_most and wrong.mean() < 0.5)):
        with np.errstate(invalid="ignore"):
            differences = np.nan_to_num(np.abs(got - expected), posinf=0)
        wrong = shown = differences == differences.max()
        message, pattern = f"{message}. {bias.text}", bias.pattern
    else:
        place = witness.plan.places.get(name)
        clues = patterns.clues(got, expected, wrong, place.tensor.layout if place else Layout(), groups)
        message, pattern, shown = f"{message}, in {count_of(wrong)}.", clues[0].pattern, wrong
        if (unfinite := wrong & ~np.isfinite(got)).any():
            kind, shown = Kind.NAN, unfinite
            born = "NaN" if np.isnan(got[unfinite]).any() else "Inf"
            message = f"In {witness.source}, {born} is born in {name}, in {count_of(unfinite)}, where none is due."
        message += "".join(f" {clue.text}" for clue in clues if clue.text)
        if bias and bias.is_most and all(clue.pattern != bias.pattern or not clue.text for clue in clues):
            message += f" {bias.text}"
            pattern = pattern if clues[0].text else bias.pattern
        if kind is Kind.NAN or shown.sum() < 4:
            message += explaining.from_which_inputs(node, operands_of(witness.plan.inference, node, values), shown)
    at = first_of(shown)
    message += f" At {list(at)} it is {spelled(got[at])} and should be {spelled(expected[at])}."
    mistaken, why = _mistaken_for(witness, node, name, values, is_near)
    if mistaken and mistaken == explaining.APPROXIMATIONS.get(operator.kind):
        severity, error = Severity.WARNING, spelled(np.abs(got - expected)[wrong].max())
        message = f"In {witness.source}, {name} is the approximation {mistaken}, which is off by up to {error}."
    else:
        message += why + explaining.spelled_attributes(operator)
    if unseen := [each.name for each in gap.nodes[:-1] if not witness.graph.fixed_values.issuperset(each.outputs)]:
        message += f" The fault may also lie in {listing(unseen[::-1])}, which {witness.source} does not show."
    return Finding(kind, severity, node.name, node.op, message, "", name, at, pattern)


def _mistaken_for(
    witness: Witness, node: Node, name: str, values: Callable[[str], Array], is_near: Callable[[Array], bool]
) -> tuple[str, str]:
    """The kind of operator that does give this result, and the sentence that says so."""
    inference = witness.plan.inference
    specs = [None if each is None else inference.specs[each] for each in node.inputs]
    for other, why in explaining.lookalikes(inference.operators[node.name]):
        try:
            if other.infer(*specs) != inference.results[node.name]:
                continue
        except RejectedError:
            continue
        results = reference_results(inference, node, values, other)
        if results and is_near(results[name]):
            return other.kind, f" {why}"
    return "", ""


def wrong_shape(witness: Witness, node: str, op: str, name: str, value: str, array: Array) -> Finding:
    """`name` is the value's own, or that of the output that hands it out."""
    spec = witness.plan.inference.specs[value]
    gives = f"{array.size:,} elements" if array.ndim == 1 != spec.rank else f"shape {list(array.shape)}"
    message = f"In {witness.source}, {name} has {gives}; it should have {list(spec.shape)}."
    largest = witness.plan.largest_shapes.get(value)
    if largest and largest != spec.shape and np.prod(largest) == array.size:
        message += f" It has kept its upper bound, {list(largest)}, so the largest size hides the fault."
    return Finding(Kind.WRONG_SHAPE, Severity.ERROR, node, op, message, tensor=value)


def wrong_copy(
    witness: Witness, node: str, op: str, output: str, value: str, got: Array, held: Array, wrong: Array
) -> Finding:
    at, clue = first_of(wrong), patterns.clues(got, held, wrong, Layout(), ())[0]
    sentences = (
        f"In {witness.source}, {output} should be a copy of {value}, but differs from it in {count_of(wrong)}.",
        clue.text,
        f"At {list(at)} it is {spelled(got[at])} and should be {spelled(held[at])}.",
    )
    message, advice = " ".join(filter(None, sentences)), "look at how the output is copied out, and at its memory."
    return Finding(Kind.WRONG_VALUES, Severity.ERROR, node, op, message, advice, value, at, clue.pattern)


def contested(witness: Witness, node: Node, name: str, differs: Array) -> Finding:
    message = (
        f"Its indices repeat, so any of several values may be written last. In {witness.source}, "
        f"{name} has another of them than the reference in {count_of(differs)}."
    )
    advice = "make the indices distinct, or combine the values by a sum or a maximum."
    return Finding(Kind.UNSTABLE, Severity.WARNING, node.name, node.op, message, advice, name, first_of(differs))
