"""The program behind the sample capture: three layers of attention, with two bugs. attention.py [OUT.npy]

Its softmax does not subtract each row's maximum, so the last layer overflows. And in the second layer, no barrier
stands between the values and their mixing, which a device that runs dispatches side by side would show.
"""

import struct
import sys
from pathlib import Path

import numpy as np
import vulkan as vk
from compute import STORAGE, Gpu, barrier, bind, compiled

SHADERS = Path(__file__).parents[2] / "sample_graphs" / "shaders" / "attention"
TOKENS, WIDTH, LAYERS = 12, 16, 3
PAGE = 2**14


class Attention(Gpu):
    def __init__(self):
        super().__init__()
        matmul, softmax, add = (compiled(f"{each}.comp", "-g", folder=SHADERS) for each in ("matmul", "softmax", "add"))
        self._layouts = {count: self.set_layout(*[STORAGE] * count) for count in (2, 3)}
        self._matmuls = [
            self.pipeline("matmul", matmul, self._layouts[3], push_bytes=16, constants=[n]) for n in (0, 1)
        ]
        self._softmax = self.pipeline("softmax", softmax, self._layouts[2], push_bytes=8)
        self._add = self.pipeline("add", add, self._layouts[3], push_bytes=8)

    def tensors(self, shapes, contents=None):
        """In one allocation."""
        memory = self.memory(PAGE * len(shapes))
        return [
            self.buffer(name, memory, PAGE * at, 4 * rows * columns, contents and contents[at].astype(np.float32))
            for at, (name, (rows, columns)) in enumerate(shapes.items())
        ]

    def run(self, commands, pipeline, buffers, push, groups):
        bound = self.descriptor_set(self._layouts[len(buffers)], *((STORAGE, each.range()) for each in buffers))
        bind(commands, pipeline, bound, push=push)
        vk.vkCmdDispatch(commands, *groups, 1)

    def matmul(self, commands, *buffers, columns=WIDTH, inner=WIDTH, scale=1, is_transposed=False):
        push = struct.pack("3If", TOKENS, columns, inner, scale)
        self.run(commands, self._matmuls[is_transposed], buffers, push, (2, 2))

    def layer(self, commands, x, weights, scratch, out, forgets_a_barrier):
        queries, keys, values, scores, attention, mixed = scratch
        self.matmul(commands, queries, x, weights[0])
        self.matmul(commands, keys, x, weights[1])
        barrier(commands)
        self.matmul(commands, scores, queries, keys, columns=TOKENS, scale=WIDTH**-0.5, is_transposed=True)
        barrier(commands)
        self.run(commands, self._softmax, (attention, scores), struct.pack("2I", TOKENS, TOKENS), (2, 1))
        barrier(commands)
        self.matmul(commands, values, x, weights[2])
        if not forgets_a_barrier:
            barrier(commands)
        self.matmul(commands, mixed, attention, values, inner=TOKENS)
        barrier(commands)
        self.run(commands, self._add, (out, x, mixed), struct.pack("2I", TOKENS, WIDTH), (2, 2))
        barrier(commands)


def main():
    random, rows, square = np.random.default_rng(0), (TOKENS, WIDTH), (TOKENS, TOKENS)
    with Attention() as program:
        (x,) = program.tensors({"input": rows}, [random.normal(size=rows)])
        shapes = {f"layer{at}.{each}": (WIDTH, WIDTH) for at in range(LAYERS) for each in ("wq", "wk", "wv")}
        weights = program.tensors(shapes, [random.normal(0, 0.5, each) for each in shapes.values()])
        scratch = program.tensors(
            {"queries": rows, "keys": rows, "values": rows, "scores": square, "attention": square, "mixed": rows}
        )
        results = [*program.tensors({"hidden0": rows, "hidden1": rows}), *program.tensors({"output": rows})]
        with program.submitting() as commands:
            for at, out in enumerate(results):
                program.layer(commands, x, weights[3 * at :], scratch, out, forgets_a_barrier=at == 1)
                x = out
        output = x.bytes.view(np.float32).reshape(rows).copy()
    print(f"{np.isnan(output).any(axis=1).sum()} of {TOKENS} tokens have NaN")
    if sys.argv[1:]:
        np.save(sys.argv[1], output)


if __name__ == "__main__":
    main()
