"""Time the sanitiser beside Oclgrind, each with all its checks and on every group of the same three kernels.

python benchmarks/beside_oclgrind.py [--without-oclgrind]

Times are of the processor, and leave out each side's start: Python's imports, and Oclgrind's run of a single group.
It needs `oclgrind-kernel`, from Debian's package oclgrind.
"""

import dataclasses
import math
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import argument_parser, scratch_folder

from vkviz.debug.progress import Progress
from vkviz.debug.sanitiser.sanitising import Sanitising, sanitise_dispatch
from vkviz.debug.sanitiser.specimen import Specimen
from vkviz_runtime.tensor import DType, Extents, Storage
from vkviz_runtime.trace.commands import Access, Binding, Dispatch, Shader
from vkviz_runtime.trace.trace import Resource


class Workload(NamedTuple):
    """One text for both languages, with macros for what they spell differently."""

    buffers: dict[str, int]  # floats in each; the last is the result
    global_size: Extents
    local_size: Extents
    shared: list[str]
    body: str


WORKLOADS = {
    "reduction": Workload(
        {"x": 1024 * 64, "y": 1024},
        (1024 * 64, 1, 1),
        (64, 1, 1),
        ["sums[64]"],
        """int own = LOCAL(0);
        sums[own] = x[GLOBAL(0)];
        BARRIER;
        for (int span = 32; span > 0; span /= 2) {
          if (own < span) sums[own] += sums[own + span];
          BARRIER;
        }
        if (own == 0) y[GROUP(0)] = sums[0];""",
    ),
    "matrix product": Workload(
        {"a": 64 * 64, "b": 64 * 64, "y": 64 * 64},
        (64, 64, 1),
        (16, 16, 1),
        ["left[16][16]", "right[16][16]"],
        """int row = GLOBAL(1), column = GLOBAL(0), r = LOCAL(1), c = LOCAL(0);
        float sum = 0.0f;
        for (int start = 0; start < 64; start += 16) {
          left[r][c] = a[row * 64 + start + c];
          right[r][c] = b[(start + r) * 64 + column];
          BARRIER;
          for (int k = 0; k < 16; ++k) sum += left[r][k] * right[k][c];
          BARRIER;
        }
        y[row * 64 + column] = sum;""",
    ),
    "convolution": Workload(
        {"x": 4 * 56 * 56, "weights": 4 * 4 * 9, "y": 4 * 56 * 56},
        (56, 56, 4),
        (8, 8, 1),
        [],
        """int w = GLOBAL(0), h = GLOBAL(1), feature = GLOBAL(2);
        float sum = 0.0f;
        for (int channel = 0; channel < 4; ++channel)
          for (int dh = 0; dh < 3; ++dh)
            for (int dw = 0; dw < 3; ++dw) {
              int row = h + dh - 1, column = w + dw - 1;
              if (row >= 0 && row < 56 && column >= 0 && column < 56)
                sum += x[(channel * 56 + row) * 56 + column] * weights[((feature * 4 + channel) * 3 + dh) * 3 + dw];
            }
        y[(feature * 56 + h) * 56 + w] = sum;""",
    ),
}
GLSL_MACROS = """#version 450
#define LOCAL(axis) int(gl_LocalInvocationID[axis])
#define GLOBAL(axis) int(gl_GlobalInvocationID[axis])
#define GROUP(axis) int(gl_WorkGroupID[axis])
#define BARRIER barrier()
"""
OPENCL_MACROS = """#define LOCAL get_local_id
#define GLOBAL get_global_id
#define GROUP get_group_id
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
"""


def specimen_of(work: Workload) -> Specimen:
    sizes = ", ".join(f"local_size_{axis} = {size}" for axis, size in zip("xyz", work.local_size, strict=True))
    lines = [f"layout({sizes}) in;", *(f"shared float {each};" for each in work.shared)]
    lines += [f"layout(binding = {at}) buffer B{at} {{ float {name}[]; }};" for at, name in enumerate(work.buffers)]
    shader = Shader("kernel.comp", GLSL_MACROS + "\n".join([*lines, f"void main() {{ {work.body} }}"]))
    bindings = tuple(Binding(name, Access.only(name == "y"), at) for at, name in enumerate(work.buffers))
    resources = {name: Resource(Storage.BUFFER, DType.FLOAT32, (count, 1, 1)) for name, count in work.buffers.items()}
    contents = {name: [(np.arange(count, dtype=np.float32), 0)] for name, count in work.buffers.items()}
    return Specimen(Dispatch(shader, bindings, work.global_size, work.local_size), 0, resources, contents)


def sanitiser_seconds(specimen: Specimen) -> float:
    began = time.process_time()
    result = sanitise_dispatch(specimen, Sanitising(seconds=math.inf), 32, Progress())
    seconds = time.process_time() - began
    if result.findings or result.halt or result.groups < result.all_groups:
        raise SystemExit(f"the sanitiser did not find all of it clean: {result}")
    return seconds


def oclgrind_seconds(work: Workload, global_size: Extents, folder: Path) -> float:
    parameters = ", ".join(f"global float *{name}" for name in work.buffers)
    shared = "".join(f"local float {each};" for each in work.shared)
    (folder / "kernel.cl").write_text(f"{OPENCL_MACROS}kernel void run({parameters}) {{ {shared} {work.body} }}")
    sizes = [" ".join(map(str, each)) for each in (global_size, work.local_size)]
    arguments = [f"<size={4 * count} range=0:1:{count - 1}>" for count in work.buffers.values()]
    (folder / "kernel.sim").write_text("\n".join(["kernel.cl", "run", *sizes, *arguments, ""]))
    # More threads only add to its processor time.
    command = ["oclgrind-kernel", "--data-races", "--uninitialized", "--num-threads", "1", "kernel.sim"]
    before = os.times()
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode or result.stderr:
        raise SystemExit(f"Oclgrind did not find it clean: {result.stderr[:1000]}")
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--without-oclgrind", action="store_true")
    is_alone = parser.parse_args().without_oclgrind
    print(f"{'kernel':16}{'first group':>13}{'all groups':>13}{'Oclgrind':>11}{'ratio':>8}")
    for name, work in WORKLOADS.items():
        specimen = specimen_of(work)
        one_group = dataclasses.replace(specimen.dispatch, global_size=work.local_size)
        first = sanitiser_seconds(dataclasses.replace(specimen, dispatch=one_group))
        ours = sanitiser_seconds(specimen)
        line = f"{name:16}{first:11.3f} s{ours:11.3f} s"
        if not is_alone:
            with scratch_folder() as folder:
                start = oclgrind_seconds(work, work.local_size, folder)
                theirs = oclgrind_seconds(work, work.global_size, folder) - start
            line += f"{theirs:9.1f} s{theirs / ours:8.1f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
