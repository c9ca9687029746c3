"""A driver that fails, or memory that runs out, gives a clear message or no sign at all, and the session goes on."""

import os
import resource
import subprocess
from collections import Counter

import numpy as np
import pytest

import vkviz
from failing import CHECKED_RUN, assert_doubles, assert_fails_clearly, child_of, doubling, ones
from faulty_driver import DEVICE_LOST, OUT_OF_DEVICE_MEMORY, FaultyDriver, results_of
from support import accumulator, assert_close, process_status, script
from vkviz_runtime.errors import DeviceLostError

MIB = 2**20


@pytest.fixture
def driver(monkeypatch):
    return FaultyDriver(monkeypatch)


def day_of_work(attempt, **options):
    """Returns the last call's output, which all before it have a part in."""
    with attempt(lambda: vkviz.Session(accumulator(), **options)) as session:
        session.runner.is_timing = True
        attempt(lambda: session.run(ones(3)))
        attempt(lambda: session.run(ones(5)))
        attempt(lambda: session.configure(precision=None, storage="buffer", packing=None))
        attempt(lambda: session.configure(precision=None, storage=None, packing=None))
        attempt(session.health)
        attempt(lambda: session.tensor("total"))
        return attempt(lambda: session.run(ones(2)))["output_0"]


@pytest.mark.usefixtures("long_trial")
def test_any_call_of_the_driver_may_fail(driver, request):
    messages = []

    def again_if_it_fails(action):
        try:
            return action()
        except vkviz.SetupError as error:
            messages.append(str(error))
            return action()

    expected = day_of_work(lambda action: action(), device="reference")
    assert_close(day_of_work(lambda action: action()), expected)
    uses = Counter(driver.calls)
    faults = [(call, number, result) for call in uses for number in range(uses[call]) for result in results_of(call)]
    if not request.config.getoption("everything"):
        faults = [faults[index] for index in np.random.default_rng(0).choice(len(faults), 8, replace=False)]
    for fault in faults:
        messages.clear()
        driver.fail_once(*fault)
        got = day_of_work(again_if_it_fails)
        assert driver.live_objects == 0, fault
        assert all(("was lost" if fault[2] == DEVICE_LOST else "out of memory") in each for each in messages), fault
        if not any("state is back to its initial value" in each for each in messages):
            assert_close(got, expected, what=fault)
    print(f"{len(faults)} faults in {len(uses)} functions")


def test_a_device_that_stays_away_for_a_while(driver):
    with vkviz.Session(doubling()) as session:
        assert_doubles(session, 3)
        driver.lose_device()
        for _ in range(2):
            with pytest.raises(DeviceLostError, match="device was lost"):
                session.run()
        driver.mend()
        assert_doubles(session, 4)
    assert driver.live_objects == 0


def test_state_that_goes_with_the_device_is_said_to(driver):
    with vkviz.Session(accumulator()) as session:
        first = session.run(ones(3))
        driver.fail_once("vkQueueSubmit", 0, DEVICE_LOST)
        with pytest.raises(DeviceLostError, match="state is back to its initial value"):
            session.run()
        assert_close(session.run()["output_0"], first["output_0"])


@pytest.mark.parametrize(
    ("fault", "words"),
    [("lose_device()", "device was lost"), (f"failure = lambda *_: {OUT_OF_DEVICE_MEMORY}", "out of memory")],
)
def test_the_command_says_what_failed(fault, words):
    code = f"FaultyDriver(pytest.MonkeyPatch()).{fault}; from vkviz.cli import main; main()"
    with script(__file__, code, *CHECKED_RUN, stderr=subprocess.PIPE) as process:
        complaint = process.stderr.read()
    assert_fails_clearly(process.returncode, complaint, words)


def test_a_small_heap_is_used_to_its_end(driver):
    driver.heap_bytes = 48 * MIB
    with vkviz.Session(doubling()) as session:
        assert_doubles(session, 3)
        with pytest.raises(vkviz.SetupError, match="device is out of memory"):
            session.run(ones(16 * MIB // 32))
        assert_doubles(session, 6 * MIB // 32)
        for storage in ("texture2d", "texture3d", "buffer"):
            session.configure(precision="fp16", storage=storage, packing=None)
            assert_doubles(session, 4000)


def limit_memory(pid, more):
    resource.prlimit(pid, resource.RLIMIT_AS, (process_status(pid)["VmSize"] * 1024 + more, resource.RLIM_INFINITY))


def run_short_of_memory():
    with vkviz.Session(doubling()) as session:
        assert_doubles(session, 3)
        too_many = ones(100 * MIB // 32)
        limit_memory(os.getpid(), 50 * MIB)
        with pytest.raises(MemoryError):
            session.run(too_many)
        assert_doubles(session, 3)


def test_a_host_that_runs_out_of_memory():
    assert script(__file__, "run_short_of_memory()").wait() == 0


def test_a_child_that_runs_out_of_memory():
    """The driver says so, or it crashes, and then a new child with no limit does the work."""
    with vkviz.Session(doubling(), isolated=True) as session:
        assert_doubles(session, 3)
        limit_memory(starved := child_of(session), 50 * MIB)
        try:
            assert_doubles(session, 64 * MIB // 32)
            outcome = "went on" if child_of(session) != starved else "the limit did nothing"
        except vkviz.SetupError as error:
            outcome = str(error)
        assert outcome == "went on" or "out of memory" in outcome
        assert_doubles(session, 3)
