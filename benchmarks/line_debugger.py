"""What the line debugger costs, in CPU time: opening at an element, and one step with all that the app then shows.

python benchmarks/line_debugger.py [FILE] [--most COUNT]

It takes the middle element that each pipeline first writes. The first opening reads the shader; the second is another
element. Programs that vkviz starts count too, and so does a device that runs on the CPU.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator

from common import argument_parser

import vkviz
from vkviz.cli.printing import print_table
from vkviz.debug.debugger import ShaderDebugger

_STEPS = 20


def timed[Result](action: Callable[[], Result]) -> tuple[Result, float]:
    def spent() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    started = spent()
    return action(), (spent() - started) * 1e3


def step(debugger: ShaderDebugger) -> None:
    debugger.step_into(back=True)
    for each in list(debugger.variables().values())[:12]:
        assert each.value is not None
    debugger.shared()
    debugger.read_so_far()


def measured(session: vkviz.Session, most: int) -> Iterator[list[str]]:
    firsts = {each.shader: (index, each) for index, each in reversed(session.trace.dispatches.items())}
    for index, dispatch in sorted(firsts.values(), key=lambda each: each[0])[:most]:
        session.seek(max(session.cursor, index + 1))
        name = next(each.value for each in dispatch.bindings if each.writes)
        shape = session.trace.values[name].tensor.shape
        try:
            _, first = timed(lambda: session.debug(name, [size // 2 for size in shape]))  # noqa: B023
            debugger, second = timed(lambda: session.debug(name, [size // 3 for size in shape]))  # noqa: B023
        except vkviz.InputError as error:
            print(f"{dispatch.node}: {error}")
            continue
        each_step = statistics.median(timed(lambda: step(debugger))[1] for _ in range(_STEPS))  # noqa: B023
        instructions = sum(each.instructions for each in debugger.counts.values())
        yield [dispatch.node, f"{instructions:,}", f"{first:.0f}", f"{second:.0f}", f"{each_step:.1f}", debugger.halt]


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("file", nargs="?", default="bert")
    parser.add_argument("--most", type=int, default=12, help="shaders")
    given = parser.parse_args()
    titles = ["instructions", "first ms", "second ms", "step ms"]
    with vkviz.Session(vkviz.load(given.file)) as session:
        print_table(["node", *titles, ""], list(measured(session, given.most)), right=titles)
    return 0


if __name__ == "__main__":
    sys.exit(main())
