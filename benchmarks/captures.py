"""How long a capture takes to read (CPU time) and to lay out (wall time), and how that grows with its length.

The longer file is the capture with all its work from the first dispatch on repeated. Each measure is the best of three.
"""

import shutil
import time
import tracemalloc
from pathlib import Path

from common import argument_parser, scratch_folder
from layout import opening_seconds

from vkviz.formats.gfxr.blocks import COMPRESSED, HEAD_BYTES, Blocks, BlockType
from vkviz.formats.gfxr.decoding import layouts
from vkviz.formats.gfxr.reading import read
from vkviz_runtime.graph.weights import MappedFile

_RUNS = 3


def lengthened(path: Path, times: int, folder: Path) -> Path:
    """The copies leave out the repeats of polls."""
    blocks, calls = Blocks(MappedFile(path)), layouts().calls
    work: list[bytes] = []
    is_working = False
    for kind, word, start, stop in blocks.each({number for number, each in calls.items() if each.is_poll}):
        method = calls[word].method if kind & ~COMPRESSED == BlockType.CALL and word in calls else ""
        if method == "begin" and not is_working:
            work = []
        is_working |= method == "dispatch"
        work.append(blocks.bytes[start - HEAD_BYTES : stop])
    with shutil.copyfile(path, folder / path.name).open("ab") as longer:
        longer.writelines(work * (times - 1))
    return folder / path.name


def report(path: Path) -> None:
    reading = []
    for _ in range(_RUNS):
        start = time.process_time()
        trace = read(path).trace
        reading.append(time.process_time() - start)
    count, best = len(trace.dispatches), min(reading)
    graph = min(opening_seconds(trace) for _ in range(_RUNS))
    print(f"{count:10,} {path.stat().st_size / 1e6:8.0f} {best:7.2f} {best / max(count, 1) * 1e6:14.0f} {graph:8.2f}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--times", type=int, default=10, help="how much longer the second file is")
    arguments = parser.parse_args()
    print(f"{'dispatches':>10} {'file MB':>8} {'read s':>7} {'µs a dispatch':>14} {'graph s':>8}")
    report(arguments.capture)
    with scratch_folder() as folder:
        report(lengthened(arguments.capture, arguments.times, folder))
    tracemalloc.start()
    read(arguments.capture)
    print(f"Reading the first allocates at most {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
