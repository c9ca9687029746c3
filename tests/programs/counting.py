"""A program that does what its arguments say, in order: `count`, `instance`, `crash`, `wait` or an exit status."""

import faulthandler
import os
import sys
import time

import numpy as np
import vulkan as vk
from compute import STORAGE, Gpu, bind, compiled

COUNT = "#version 450\nlayout(binding = 0) buffer Total { uint total; };\nvoid main() { total += 1; }"


class Counter(Gpu):
    def __init__(self, spirv):
        super().__init__()
        self._total = self.buffer("total", self.memory(2**16), 0, 4, np.uint32([100]))
        layout = self.set_layout(STORAGE)
        self._bound = self.pipeline("count", spirv, layout), self.descriptor_set(layout, (STORAGE, self._total.range()))

    def count(self):
        with self.submitting() as commands:
            bind(commands, *self._bound)
            vk.vkCmdDispatch(commands, 1, 1, 1)


def main():
    spirv = compiled(COUNT)
    counter = Counter(spirv)
    for word in sys.argv[1:]:
        match word:
            case "count":
                counter.count()
            case "instance":
                counter.close()
                counter = Counter(spirv)
            case "crash":
                faulthandler.disable()
                os.abort()
            case "wait":
                print("waiting", flush=True)
                time.sleep(300)
            case status:
                sys.exit(int(status))
    counter.close()


if __name__ == "__main__":
    main()
