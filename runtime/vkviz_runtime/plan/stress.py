"""Traces that drive a device to one of its limits."""

from typing import NamedTuple

from vkviz_runtime import assets
from vkviz_runtime.kernel.grid import Grid, numbered_groups
from vkviz_runtime.tensor import LANES, DType, Storage
from vkviz_runtime.trace.commands import Access, Binding, Dispatch, Shader, ShaderOrigin
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.trace import Resource, Trace

_QUAD_BYTES = 16
_ROUNDS, _CHAINS = 512, 4
_IMAGE_SIDE, _SUMMED_ROWS = 1024, 16
_REPEATS = 4


class Stress(NamedTuple):
    dispatch: Dispatch
    resource: Resource  # for each binding
    amount: int  # of bytes, operations or launches in one dispatch

    def trace(self) -> Trace:
        return Trace({each.resource: self.resource for each in self.dispatch.bindings}, (self.dispatch,) * _REPEATS)


def stress_tests(limits: Limits) -> tuple[Stress, Stress, Stress]:
    """For memory, for arithmetic, and for launching."""
    most = min(2**28, limits.buffer_bytes, limits.memory_bytes // 16)
    copied = (1 << most.bit_length() - 1) // _QUAD_BYTES  # a power of two fills whole lines of groups
    computed, group_size = min(2**13 if limits.is_cpu else 2**22, copied), limits.group_size
    return (
        _on_texels(group_size) if limits.is_cpu else _on_quads(copied, 0, group_size, 2 * copied * _QUAD_BYTES),
        _on_quads(computed, _ROUNDS, group_size, 2 * computed * LANES * _ROUNDS * _CHAINS),
        _on_quads(1, 0, 1, 1),
    )


def _on_quads(quads: int, rounds: int, group_size: int, amount: int) -> Stress:
    grid = numbered_groups(quads // group_size, (group_size, 1, 1))
    buffer = Resource(Storage.BUFFER, DType.FLOAT32, (quads * LANES, 1, 1))
    return Stress(_dispatch("stress", grid, ROUNDS=rounds, CHAINS=_CHAINS), buffer, amount)


def _on_texels(group_size: int) -> Stress:
    results = _IMAGE_SIDE // _SUMMED_ROWS
    grid = Grid((_IMAGE_SIDE, results, 1), (group_size, 1, 1))
    image = Resource(Storage.TEXTURE2D, DType.FLOAT32, (_IMAGE_SIDE, _IMAGE_SIDE, 1))
    moved = _IMAGE_SIDE * (_IMAGE_SIDE + results) * _QUAD_BYTES
    return Stress(_dispatch("stress_texels", grid, ROWS=_SUMMED_ROWS), image, moved)


def _dispatch(name: str, grid: Grid, **constants: int) -> Dispatch:
    shader = Shader(
        name, (assets.folder("shaders") / f"{name}.glsl").read_text(encoding="utf-8"), origin=ShaderOrigin.VKVIZ
    )
    bindings = Binding(f"{name}.results", Access.WRITE, 0), Binding(f"{name}.sources", Access.READ, 1)
    return Dispatch(shader, bindings, *grid, constants=constants)
