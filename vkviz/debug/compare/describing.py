"""The findings for a tensor that rounding does not explain."""

from collections.abc import Callable, Sequence

import numpy as np

from vkviz.debug.compare import explaining, patterns
from vkviz.debug.compare.envelope import Bias
from vkviz.debug.compare.explaining import count_of, first_of, spelled
from vkviz.debug.compare.gaps import Gap
from vkviz.debug.compare.witness import Witness
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.values import operands_of, reference_results
from vkviz.wording import listing
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Node
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.tensor import Array, Layout

FindGroups = Callable[[Node, str], Sequence[patterns.Groups]]

_LAWS = {patterns.Pattern.ZEROS, patterns.Pattern.OFFSET, patterns.Pattern.FACTOR}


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
    unseen = [each.name for each in gap.nodes[:-1] if not witness.graph.fixed_values.issuperset(each.outputs)]
    kind, message = (
        Kind.WRONG_VALUES,
        f"In {witness.run.title}, {name} is wrong" + ("" if unseen else " on its own inputs"),
    )
    if bias and (not wrong.any() or (bias.is_most and wrong.mean() < 0.5)):
        with np.errstate(invalid="ignore"):
            differences = np.nan_to_num(np.abs(got - expected), posinf=0)
        shown = differences == differences.max()
        message, pattern = f"{message}. {bias.text}", bias.pattern
    else:
        place = witness.plan.trace.values.get(name)
        clues = patterns.clues(got, expected, wrong, place.tensor.layout if place else Layout(), groups)
        message, pattern, shown = f"{message}, in {count_of(wrong)}.", clues[0].pattern, wrong
        if (unfinite := wrong & ~np.isfinite(got)).any():
            kind, shown = Kind.NAN, unfinite
            what = "NaN" if np.isnan(got[unfinite]).any() else "Inf"
            message = f"In {witness.run.title}, {name} has {what} in {count_of(unfinite)} that should be finite."
        message += "".join(f" {clue.text}" for clue in clues if clue.text)
        if bias and bias.is_most and _LAWS.isdisjoint(clue.pattern for clue in clues):
            message += f" {bias.text}"
            pattern = pattern if clues[0].text else bias.pattern
        if kind is Kind.NAN or shown.sum() < 4:
            message += explaining.from_which_inputs(node, operands_of(witness.plan.inference, node, values), shown)
    at = first_of(shown)
    message += f" At {list(at)} it is {spelled(got[at])} and should be {spelled(expected[at])}."
    message += _mistaken_for(witness, node, name, values, is_near) + explaining.spelled_attributes(operator)
    if unseen:
        message += f" The fault may also lie in {listing(unseen[::-1])}, which {witness.run.title} does not show."
    return Finding(kind, Severity.ERROR, node.name, node.op, message, "", name, at, pattern)


def approximation(gap: Gap, got: Array, expected: Array, is_near: Callable[[Array], bool]) -> Finding | None:
    """A warning, if the result is right for the usual approximation of an operator."""
    rough = {node: REGISTRY[kind]() for node in gap.nodes if (kind := declaration(node.kind).approximation)}
    if not rough or (result := gap.with_operators(rough)) is None or not is_near(result):
        return None
    (node, operator), source = next(iter(rough.items())), gap.witness.run.title
    differences = np.nan_to_num(np.abs(got - expected), posinf=0)
    at, error = first_of(differences == differences.max()), spelled(differences.max())
    effect = "is off" if node is gap.nodes[-1] else f"moves {gap.name}"
    message = f"In {source}, {node.outputs[0]} is the approximation {operator.kind}, which {effect} by up to {error}."
    return Finding(Kind.WRONG_VALUES, Severity.WARNING, node.name, node.op, message, "", gap.name, at)


def _mistaken_for(
    witness: Witness, node: Node, name: str, values: Callable[[str], Array], is_near: Callable[[Array], bool]
) -> str:
    """The sentence that names an operator that does give this result."""
    inference = witness.plan.inference
    specs = [None if each is None else inference.specs[each] for each in node.inputs]
    for other, why in explaining.lookalikes(inference.operators[node.name]):
        try:
            if other.infer(*specs) != inference.results[node.name]:
                continue
        except RejectedError:
            continue
        results = reference_results(inference, node, values, other)
        if results and results[name].shape == inference.specs[name].shape and is_near(results[name]):
            return f" {why}"
    return ""


def wrong_shape(witness: Witness, node: str, op: str, name: str, value: str, array: Array) -> Finding:
    """`name` is the value's own, or that of the output that hands it out."""
    spec = witness.plan.inference.specs[value]
    gives = f"{array.size:,} elements" if array.ndim == 1 != spec.rank else f"shape {list(array.shape)}"
    message = f"In {witness.run.title}, {name} has {gives}; it should have {list(spec.shape)}."
    largest = witness.plan.largest_shapes.get(value)
    if largest and largest != spec.shape and np.prod(largest) == array.size:
        message += f" It has kept its upper bound, {list(largest)}, so the largest size hides the fault."
    return Finding(Kind.WRONG_SHAPE, Severity.ERROR, node, op, message, tensor=value)


def wrong_copy(
    witness: Witness, node: str, op: str, output: str, value: str, got: Array, held: Array, wrong: Array
) -> Finding:
    at, clue = first_of(wrong), patterns.clues(got, held, wrong, Layout(), ())[0]
    sentences = (
        f"In {witness.run.title}, {output} should be a copy of {value}, but differs from it in {count_of(wrong)}.",
        clue.text,
        f"At {list(at)} it is {spelled(got[at])} and should be {spelled(held[at])}.",
    )
    message, advice = " ".join(filter(None, sentences)), "look at how the output is copied out, and at its memory."
    return Finding(Kind.WRONG_VALUES, Severity.ERROR, node, op, message, advice, value, at, clue.pattern)


def unlikely_draws(witness: Witness, node: Node, name: str, got: Array) -> Finding:
    numbers = (
        f"They run from {got.min():.4g} to {got.max():.4g}, with mean {got.mean():.4g} and deviation {got.std():.4g}."
    )
    message = f"In {witness.run.title}, the random numbers of {name} do not follow its distribution. {numbers}"
    attributes = explaining.spelled_attributes(witness.plan.inference.operators[node.name])
    return Finding(Kind.WRONG_VALUES, Severity.ERROR, node.name, node.op, message + attributes, tensor=name)


def contested(witness: Witness, node: Node, name: str, differs: Array) -> Finding:
    message = (
        f"Its indices repeat, so any of several values may be written last. In {witness.run.title}, "
        f"{name} has another of them than the reference in {count_of(differs)}."
    )
    advice = "make the indices distinct, or combine the values by a sum or a maximum."
    return Finding(Kind.UNSTABLE, Severity.WARNING, node.name, node.op, message, advice, name, first_of(differs))
