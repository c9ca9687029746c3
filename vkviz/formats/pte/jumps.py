"""Find a `torch.cond` in a method's jumps."""

from typing import NamedTuple

from vkviz.formats.pte import schema


class Cond(NamedTuple):
    condition: int
    branches: tuple[range, range]  # of instructions
    results: list[int]  # the values into which both branches move theirs


def cond_at(method: schema.Method, chain: schema.Chain, number: int, stop: int) -> Cond | None:
    """It is a jump to the second branch, and at the end of the first a jump past that, on a constant False."""
    first = chain.instructions[number].action
    if not isinstance(first, schema.JumpIfFalse) or not number + 1 < first.target <= stop:
        return None
    second = chain.instructions[first.target - 1].action
    if not isinstance(second, schema.JumpIfFalse) or not first.target <= second.target <= stop:
        return None
    if method.values[second.condition].content != schema.Boolean(False):
        return None
    branches = range(number + 1, first.target - 1), range(first.target, second.target)
    moved = ([chain.instructions[at].action for at in block] for block in branches)
    then, otherwise = ([each.target for each in actions if isinstance(each, schema.Move)] for actions in moved)
    return Cond(first.condition, branches, sorted(set(then) & set(otherwise)))
