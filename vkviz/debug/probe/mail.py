"""`--emit` and `--collect`: a probe in rounds, through a folder that travels."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from vkviz.debug.compare.rounding import NO_SLACK, Slack
from vkviz.debug.probe.bench import Bench
from vkviz.debug.probe.courier import SCRIPT, Courier
from vkviz.debug.probe.expecting import Expect
from vkviz.debug.probe.experiments import DEFAULT_BUDGET
from vkviz.debug.probe.probing import Probed, at_each_size, expected_of, experiments_for, hunt_through
from vkviz.debug.probe.runners import DEFAULT_TIMEOUT, Command
from vkviz.debug.probe.sizes import Guess, Reference, Sizes, usual_sizes
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.formats.loading import load
from vkviz.formats.pte.container import whole
from vkviz.formats.saving import check_place, replacing
from vkviz.formats.tensor_files import read_tensors, write_tensors
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph
from vkviz_runtime.graph.weights import MappedFile

INPUTS, EXPECTED = "inputs.npz", "expected.npz"
_ORDER = "probe.json"
_VERSION = 2  # a job's label stands for its sizes, so it changes with the way in which they are chosen


class _Order(msgspec.Struct):
    """All that `collect` needs to ask for the same jobs."""

    vkviz_probe: int
    model_sha256: str
    method: str
    runner: str
    timeout: float
    memory_budget: int
    sizes: list[dict[str, int]] | None
    are_sizes_guessed: bool = False
    made_up_inputs: tuple[str, ...] = ()


def emit(
    session: Session,
    template: str,
    folder: Path,
    progress: Progress | None = None,
    *,
    expect: Expect | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    sizes: Sequence[Sizes] | None = None,
    memory_budget: int = DEFAULT_BUDGET,
) -> Path:
    """Write the files to run, and a script that runs them. Returns the script."""
    progress = progress or Progress()
    check_place(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"cannot write {folder}: it is not an empty folder")
    with replacing(folder) as draft:
        courier = Courier(Command(template), timeout, draft)
        bench = Bench(courier, progress)
        first = experiments_for(session, courier, memory_budget, bench.aside)
        expected = expected_of(expect, first).arrays
        others = usual_sizes(first.reference) if sizes is None else sizes
        courier.send_first([each for _, each in at_each_size(first, others, bench)], progress)
        write_tensors(draft / INPUTS, first.inputs.items(), {})
        if expected:
            write_tensors(draft / EXPECTED, expected.items(), {})
        listed = None if sizes is None else list(map(dict, sizes))
        order = _Order(
            _VERSION,
            _digest(session.graph),
            session.graph.method,
            template,
            timeout,
            memory_budget,
            listed,
            are_sizes_guessed=any(isinstance(each, Guess) for each in others),
            made_up_inputs=tuple(session.made_up_inputs),
        )
        (draft / _ORDER).write_bytes(msgspec.json.format(msgspec.json.encode(order)))
    return folder / SCRIPT


def collect(
    file: str | Path,
    folder: Path,
    progress: Progress | None = None,
    *,
    expect: Expect | None = None,
    slack: Slack = NO_SLACK,
) -> Probed:
    """Judge what the script left. If that does not settle it, the folder gets more files and a new script.

    `expect` takes the place of the outputs that `emit` was given.
    """
    progress = progress or Progress()
    try:
        order = msgspec.json.decode((folder / _ORDER).read_bytes(), type=_Order)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder} is not a folder that --emit wrote: {_ORDER} is missing or damaged") from error
    if order.vkviz_probe != _VERSION:
        raise InputError(
            f"{folder} was written by another version of vkviz; collect it with that one, or emit it again"
        )
    if order.model_sha256 != _digest(graph := load(file)):
        raise InputError(f"{folder} was made from another file than {file}")
    graph = graph if graph.method == order.method else load(file, order.method)
    courier = Courier(Command(order.runner), order.timeout, folder)
    if expect is None and (folder / EXPECTED).exists():
        expect = read_tensors(folder / EXPECTED).arrays
    sizes: Sequence[Sizes] | None = order.sizes
    if sizes and order.are_sizes_guessed:
        sizes = [Guess(each) for each in sizes]
    bench = Bench(courier, progress)
    with Reference(graph, read_tensors(folder / INPUTS).arrays, order.made_up_inputs) as session:
        first = experiments_for(session, courier, order.memory_budget, bench.aside)
    probed = hunt_through(first, bench, sizes, slack, expected_of(expect, first))
    if not probed.runs:
        raise InputError(f"{folder} holds no results; its {SCRIPT} has not been run")
    if probed.awaited:
        courier.send_more(probed.awaited, progress)
        probed.tried.append(f"To go further, run {folder / SCRIPT} again, which now has more files, and collect.")
    return probed


def _digest(graph: Graph) -> str:
    return hashlib.sha256(whole(MappedFile(graph.path)).view()).hexdigest() if graph.path else ""
