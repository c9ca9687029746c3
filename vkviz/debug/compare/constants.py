"""Constants that differ from the file once they are on a device."""

from collections.abc import Iterator

import numpy as np

from vkviz.debug.compare import patterns
from vkviz.debug.compare.agreement import is_same
from vkviz.debug.compare.explaining import count_of, first_of, listing, spelled
from vkviz.debug.compare.witness import Witness
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz_runtime.graph import Array, Layout
from vkviz_runtime.graph.health import LARGEST_HALF
from vkviz_runtime.kernel.tensor import as_stored
from vkviz_runtime.runner import DeviceRunner


def damaged_uploads(witness: Witness, runner: DeviceRunner) -> Iterator[Finding]:
    """Each is read back as it lies there, prepacked or not."""
    for tensor, read, version in runner.plan.uploads:
        if version is None and all(tensor.name.partition("#")[0] != each.name for each in witness.graph.states):
            held = runner.read([tensor.name])[tensor.name]
            if fault := damaged_constant(witness, tensor.name, held, as_stored(read(), tensor)):
                yield fault


def damaged_constant(witness: Witness, name: str, held: Array, in_file: Array) -> Finding | None:
    """Rounding to the stored type is no damage."""
    if np.array_equal(held, in_file):
        return None
    constant, wrong = name.partition("#")[0], ~is_same(held, in_file)
    if held.dtype.kind == "f":
        is_half = held.dtype == np.float16 or witness.has_half
        limits = np.finfo(np.float16 if is_half else np.float32)
        largest = LARGEST_HALF if is_half else np.inf
        a, b = (np.asarray(each, np.float64).clip(-largest, largest) for each in (held, in_file))
        wrong &= ~np.isclose(a, b, float(limits.eps), float(limits.smallest_normal))
    if not wrong.any():
        return None
    at, readers = first_of(wrong), [each.name for each in witness.graph.consumers.get(constant, ())]
    clue = patterns.clues(held, in_file, wrong, Layout(), ())[0]
    sentences = (
        f"In {witness.source}, the constant {name} differs from the file in {count_of(wrong)}:",
        f"at {list(at)} it is {spelled(held[at])} and should be {spelled(in_file[at])}.",
        clue.text,
        f"The upload is at fault, not {listing(readers)}." if readers else "",
    )
    message = " ".join(filter(None, sentences))
    return Finding(Kind.WRONG_VALUES, Severity.ERROR, constant, "constant", message, "", name, at, clue.pattern)
