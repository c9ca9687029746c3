"""The most that a device was seen to do."""

from collections.abc import Iterable
from contextlib import closing
from itertools import starmap
from typing import NamedTuple

import msgspec

from vkviz.debug.profiling.costs import Cost
from vkviz_runtime.cache import cache_key, read_cached, write_cached
from vkviz_runtime.gpu.connecting import Vulkan
from vkviz_runtime.plan.stress import Stress, stress_tests
from vkviz_runtime.trace.connection import Connection
from vkviz_runtime.trace.replay import Replay

_RUNS = 7
_MOST_ATTEMPTS = 4
_CLEARLY_FASTER = 0.8


class Peaks(NamedTuple):
    gb_per_s: float  # read and written, by a copy that is too large for the caches
    gflop_per_s: float  # float32 multiply-adds
    empty_dispatch_ms: float

    def least_ms(self, cost: Cost) -> dict[str, float]:
        """The time that each limit alone would allow."""
        return {
            "memory": cost.nbytes / self.gb_per_s / 1e6,
            "arithmetic": cost.flops / self.gflop_per_s / 1e6,
            "launch": self.empty_dispatch_ms,
        }

    def is_beaten(self, cost: Cost, ms: float) -> bool:
        return ms < _CLEARLY_FASTER * max(self.least_ms(cost).values())


def device_peaks(runner: Replay, seen: Iterable[tuple[Cost, float]] = (), *, afresh: bool = False) -> Peaks:
    """Measured once for each device and driver, and kept on disk.

    `seen` holds the cost and milliseconds of real dispatches. If one beats the peaks, they may be from a busy moment.
    But a device's cache can beat them too, so they are measured only a few more times.
    """
    device = runner.device
    tests = stress_tests(device.limits)
    measured_with = device.name, device.driver, [each.dispatch.work for each in tests]
    key = cache_key("peak-attempts", repr(measured_with).encode())
    stored = None if afresh else read_cached(key)
    attempts = msgspec.json.decode(stored, type=list[Peaks]) if stored else []
    if not attempts or (len(attempts) < _MOST_ATTEMPTS and any(starmap(_best(attempts).is_beaten, seen))):
        with closing(
            Connection(Vulkan(device.number, runner.isolated).open)
        ) as own:  # the runner's keeps its memory to itself
            copy, arithmetic, empty = (_best_ms(own, each) / each.amount for each in tests)
        attempts.append(Peaks(1e-6 / copy, 1e-6 / arithmetic, empty))
        write_cached(key, msgspec.json.encode(attempts))
    return _best(attempts)


def _best(attempts: list[Peaks]) -> Peaks:
    copying, arithmetic, empty = zip(*attempts, strict=True)
    return Peaks(max(copying), max(arithmetic), min(empty))


def _best_ms(connection: Connection, test: Stress) -> float:
    connection.load(trace := test.trace())
    count = len(trace.commands)
    return min(sum(connection.executor.run(0, count, True).gpu_ms) for _ in range(_RUNS)) / count
