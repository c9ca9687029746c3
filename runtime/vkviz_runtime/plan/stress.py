"""Programs that drive a device to one of its limits."""

from typing import NamedTuple

from vkviz_runtime import assets
from vkviz_runtime.graph import DType, Storage
from vkviz_runtime.graph.packing import LANES
from vkviz_runtime.kernel.grid import numbered_groups
from vkviz_runtime.kernel.limits import Limits
from vkviz_runtime.kernel.program import Arguments, Binding, Dispatch, Phase, Program, Resource, Shader

_QUAD_BYTES = 16
_ROUNDS, _CHAINS = 512, 4
_REPEATS = 4


class Stress(NamedTuple):
    dispatch: Dispatch
    quads: int
    amount: int  # of bytes, operations or launches in one dispatch

    def program(self) -> Program:
        buffer = Resource(Storage.BUFFER, DType.FLOAT32, (self.quads * LANES, 1, 1))
        return Program({each.resource: buffer for each in self.dispatch.bindings}, (self.dispatch,) * _REPEATS)


def stress_tests(limits: Limits) -> tuple[Stress, Stress, Stress]:
    """For memory, for arithmetic, and for launching."""
    most = min(2**24 if limits.is_cpu else 2**28, limits.buffer_bytes, limits.memory_bytes // 16)
    copied = (1 << most.bit_length() - 1) // _QUAD_BYTES  # a power of two fills whole lines of groups
    computed = min(2**13 if limits.is_cpu else 2**22, copied)
    return (
        Stress(_dispatch(copied, 0, limits.group_size), copied, 2 * copied * _QUAD_BYTES),
        Stress(_dispatch(computed, _ROUNDS, limits.group_size), computed, 2 * computed * LANES * _ROUNDS * _CHAINS),
        Stress(_dispatch(1, 0, 1), 1, 1),
    )


def _dispatch(quads: int, rounds: int, group_size: int) -> Dispatch:
    shader = Shader("stress", (assets.folder("shaders") / "stress.glsl").read_text(encoding="utf-8"))
    bindings = tuple(
        Binding(name, name, not number, name, number) for number, name in enumerate(("results", "sources"))
    )
    grid = numbered_groups(quads // group_size, (group_size, 1, 1))
    constants = {"ROUNDS": rounds, "CHAINS": _CHAINS}
    return Dispatch("stress", "stress", Phase.COMPUTE, bindings, shader, constants, {}, Arguments({}), *grid)
