"""What the line debugger costs, in CPU time: opening at an element, and one step with all that the app then shows.

python benchmarks/line_debugger.py [FILE] [--most COUNT]

It takes the middle element that each shader first writes. The first opening reads the shader; the second is another
element. glslc and spirv-cross count too, but not the process in which foreign shaders run on the device.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

from common import argument_parser

import vkviz
from vkviz.cli.printing import print_table
from vkviz.debug.debugger import ShaderDebugger
from vkviz.gui.control.pause import Occasion, Pause

_STEPS, _ROWS = 20, 12


def timed[Result](action: Callable[[], Result]) -> tuple[Result, float]:
    def spent() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    started = spent()
    return action(), (spent() - started) * 1e3


def step(debugger: ShaderDebugger) -> object:
    debugger.step_into(back=True)
    pause = Pause.of(debugger, Occasion(""))
    return [each.value for each in list(pause.variables.values())[:_ROWS]]


def measured(session: vkviz.Session, most: int) -> Iterator[list[str]]:
    stepped = [each for each in session.trace.dispatches.items() if each[0] < session.steps.stop]
    firsts = {each.shader: (index, each) for index, each in reversed(stepped)}
    for index, dispatch in sorted(firsts.values(), key=lambda each: each[0])[:most]:
        session.seek(max(session.cursor, index + 1))
        name = next(each.value for each in dispatch.bindings if each.writes)
        shape = session.trace.values[name].tensor.shape
        try:
            _, first = timed(partial(session.debug, name, [size // 2 for size in shape]))
            debugger, second = timed(partial(session.debug, name, [size // 3 for size in shape]))
        except vkviz.InputError as error:
            print(f"{dispatch.node}: {error}")
            continue
        each_step = statistics.median(timed(partial(step, debugger))[1] for _ in range(_STEPS))
        instructions = sum(each.instructions for each in debugger.counts.values())
        yield [dispatch.node, f"{instructions:,}", f"{first:.0f}", f"{second:.0f}", f"{each_step:.1f}", debugger.halt]


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("file", nargs="?", default="bert")
    parser.add_argument("--most", type=int, default=40, help="shaders")
    given = parser.parse_args()
    titles = ["instructions", "first ms", "second ms", "step ms"]
    with vkviz.Session(vkviz.load(given.file)) as session:
        print_table(["node", *titles, ""], list(measured(session, given.most)), right=titles)
    return 0


if __name__ == "__main__":
    sys.exit(main())
