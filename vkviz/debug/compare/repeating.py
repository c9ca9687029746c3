"""Find the nodes whose result varies from run to run on the same inputs."""

import zlib
from collections import defaultdict

import numpy as np

from vkviz.debug.agreement import is_same
from vkviz.debug.compare import patterns
from vkviz.debug.compare.explaining import count_of, first_of, spelled
from vkviz.debug.compare.groups import groups_on_device
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.magnitudes import relative_error, typical_size
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.debug.work_groups import steady_local_sizes
from vkviz.wording import listing, sizes
from vkviz_runtime.graph import Node
from vkviz_runtime.tensor import Array

_ROUNDING_STEPS = 64  # atomics add in any order, and that much comes of it


def find_unstable(session: Session, runs: int, progress: Progress | None = None) -> list[Finding]:
    """A node that only inherits a varying input is not blamed."""
    replay, runner = session.replay, session.model.runner
    nodes = [each for each in session.graph.nodes if each.name in session.plan.spans]
    results: dict[str, dict[object, set[object]]] = defaultdict(lambda: defaultdict(set))  # by node, then by inputs
    firsts: dict[str, int] = {}
    variants: dict[str, list[Array]] = defaultdict(list)  # two of each tensor that varied, at most
    cursor = session.cursor
    for _ in (progress or Progress()).through(range(runs), runs):
        runner.use(session.plan, runner.inputs)
        replay.seek(cursor)
        digests = {}
        for name, array in runner.tensors(cursor).items():
            digests[name] = zlib.crc32(array.tobytes())
            node, kept = session.graph.producers.get(name), variants.get(name, [])
            has_steady_inputs = node and all(digests.get(each) == firsts.get(each) for each in node.reads)
            is_new = firsts.setdefault(name, digests[name]) != digests[name] or len(kept) == 1
            if has_steady_inputs and is_new and len(kept) < 2 and not (kept and is_same(kept[0], array).all()):
                variants[name].append(array)
        for node in nodes:
            results[node.name][tuple(map(digests.get, node.reads))].add(tuple(map(digests.get, node.outputs)))
    counts = {node: max(map(len, results[node.name].values())) for node in nodes}
    return [_finding(session, node, count, runs, variants) for node, count in counts.items() if count > 1]


def _finding(session: Session, node: Node, count: int, runs: int, variants: dict[str, list[Array]]) -> Finding:
    message = f"It gave {count} distinct results in {runs} runs on the same inputs."
    finding = Finding(Kind.UNSTABLE, Severity.ERROR, node.name, node.op, message, tensor=node.outputs[0])
    name = next((each for each in node.outputs if len(variants.get(each, ())) == 2), None)
    if name is None:
        return finding
    a, b = variants[name]
    differs, layout = ~is_same(a, b), session.plan.trace.values[name].tensor.layout
    clue = next(patterns.places(differs, layout, groups_on_device(session, node, name)), None)
    at = first_of(differs)
    message += f" Two of them differ in {count_of(differs)}: at {list(at)}, {spelled(a[at])} and {spelled(b[at])}."
    message += f" {clue.text}" if clue and clue.text else ""
    is_slight = a.dtype.kind == "f" and relative_error(a, b, typical_size(b)) < _ROUNDING_STEPS * np.finfo(a.dtype).eps
    steady = [sizes(each) for each in steady_local_sizes(session, session.plan.spans[node.name][-1], runs)]
    advice = f"a local size at which it never varied: {listing(steady)}." if steady else ""
    severity = Severity.WARNING if is_slight else Severity.ERROR
    return Finding(Kind.UNSTABLE, severity, node.name, node.op, message, advice, name, at, clue and clue.pattern)
