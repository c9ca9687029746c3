"""What it costs to record a program, and to replay all of it: recording_cost.py [--runs N] -- PROGRAM ...

Times are CPU seconds, the least of the runs. Memory is the peak resident size; for the replay, those of vkviz and of
its child added up. It needs Linux.
"""

import argparse
import multiprocessing
import resource
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

PATIENCE = 600  # seconds for one dispatch


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    remark: str = ""

    @classmethod
    def of(cls, *whose: int, remark: str = "") -> "Cost":
        usages = [resource.getrusage(each) for each in whose]
        seconds = sum(each.ru_utime + each.ru_stime for each in usages)
        return cls(seconds, sum(each.ru_maxrss for each in usages) / 1024, remark)


def alone(command: list[str], _: Path) -> Cost:
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return Cost.of(resource.RUSAGE_CHILDREN)


def recorded(command: list[str], capture: Path) -> Cost:
    import vkviz

    (kept, *_), _, _ = vkviz.record(command, capture, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    size = f"{kept.dispatches:,} dispatches, {capture.stat().st_size / 2**20:,.1f} MiB"
    return Cost.of(resource.RUSAGE_CHILDREN, remark=size)


def replayed(_: list[str], capture: Path) -> Cost:
    import vkviz
    from vkviz.formats.gfxr.reading import read
    from vkviz_runtime.trace.commands import Access, Binding

    opened, same = read(capture), []
    with vkviz.Session(opened, timeout=PATIENCE) as session:
        replay = session.replay
        for each in (each for each in opened.read_backs if each.is_sure):
            name, offset, size = each.span
            raw = replay.read_before(each.position, Binding(name, Access.READ, offset=offset, size=size))
            same.append(raw.tobytes() == each.read().tobytes())
        replay.seek(len(replay.trace.commands))
    remark = f"{sum(same)} of {len(same)} recorded results to the very bytes"
    return Cost.of(resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN, remark=remark)


def measured(work: Callable[[list[str], Path], Cost], command: list[str], capture: Path) -> Cost:
    """In a fresh process, whose counters hold nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, command, capture).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("command", nargs="+")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for work in (alone, recorded, replayed):
            cost = min(measured(work, given.command, Path(folder, "run.gfxr")) for _ in range(given.runs))
            print(f"{work.__name__:9} {cost.seconds:7.2f} s {cost.mebibytes:7.0f} MiB  {cost.remark}", flush=True)


if __name__ == "__main__":
    main()
