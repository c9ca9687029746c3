"""`--emit` and `--collect`: a probe in rounds, through a folder that travels."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from vkviz.debug.compare.rounding import NO_SLACK, Slack
from vkviz.debug.probe.bench import Bench
from vkviz.debug.probe.courier import SCRIPT, Courier
from vkviz.debug.probe.experiments import DEFAULT_BUDGET
from vkviz.debug.probe.probing import Probed, at_each_size, experiments_for, probe
from vkviz.debug.probe.runners import DEFAULT_TIMEOUT, Command
from vkviz.debug.probe.sizes import Sizes, reference_for, usual_sizes
from vkviz.debug.progress import Progress
from vkviz.debug.session import Session
from vkviz.formats.loading import load
from vkviz.formats.pte.container import whole
from vkviz.formats.saving import check_place, replacing
from vkviz.formats.tensor_files import read_tensors, write_tensors
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph
from vkviz_runtime.graph.weights import MappedFile

_ORDER, _INPUTS = "probe.json", "inputs.npz"


class _Order(msgspec.Struct):
    """All that `collect` needs to ask for the same jobs."""

    vkviz_probe: int
    model_sha256: str
    method: str
    runner: str
    timeout: float
    memory_budget: int
    sizes: list[dict[str, int]] | None


def emit(
    session: Session,
    template: str,
    folder: Path,
    progress: Progress | None = None,
    *,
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
        others = usual_sizes(first.reference) if sizes is None else sizes
        courier.send_first(list(at_each_size(first, others, bench)), progress)
        write_tensors(draft / _INPUTS, first.inputs.items(), {})
        listed = None if sizes is None else list(map(dict, sizes))
        order = _Order(1, _digest(session.graph), session.graph.method, template, timeout, memory_budget, listed)
        (draft / _ORDER).write_bytes(msgspec.json.format(msgspec.json.encode(order)))
    return folder / SCRIPT


def collect(file: str | Path, folder: Path, progress: Progress | None = None, *, slack: Slack = NO_SLACK) -> Probed:
    """Judge what the script left. If that does not settle it, the folder gets more files and a new script."""
    progress = progress or Progress()
    try:
        order = msgspec.json.decode((folder / _ORDER).read_bytes(), type=_Order)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder} is not a folder that --emit wrote: {_ORDER} is missing or damaged") from error
    if order.model_sha256 != _digest(graph := load(file)):
        raise InputError(f"{folder} was made from another file than {file}")
    graph = graph if graph.method == order.method else load(file, order.method)
    courier = Courier(Command(order.runner), order.timeout, folder)
    with reference_for(graph, read_tensors(folder / _INPUTS).arrays) as session:
        probed = probe(session, courier, progress, sizes=order.sizes, memory_budget=order.memory_budget, slack=slack)
    if not probed.runs:
        raise InputError(f"{folder} holds no results; its {SCRIPT} has not been run")
    if not probed.awaited:
        return probed
    courier.send_more(probed.awaited, progress)
    more = f"To go further, run {folder / SCRIPT} again, which now has {len(probed.awaited)} more file(s), and collect."
    return dataclasses.replace(probed, tried=[*probed.tried, more])


def _digest(graph: Graph) -> str:
    return hashlib.sha256(whole(MappedFile(graph.path)).view()).hexdigest() if graph.path else ""
