"""A machine that fails: each fault gives a clear message or no sign at all, and the session goes on."""

import os
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import vkviz
from faulty_driver import DEVICE_LOST, OUT_OF_DEVICE_MEMORY, FaultyDriver, results_of
from planting import buffer_shader
from support import CORPUS, accumulator, assert_close, command, process_status, script
from vkviz_runtime.errors import DeviceLostError
from vkviz_runtime.gpu.remote import RemoteExecutor
from vkviz_runtime.kernel import compiler
from vkviz_runtime.kernel.program import Shader

MIB = 2**20
MODEL = CORPUS / "trunc_division"
CHECKED_RUN = "run", MODEL / "model.pte", "--inputs", MODEL / "inputs.npz", "--expect", MODEL / "expected.npz"
ENDLESS = "float s = x[0]; for (int k = 0; k < 60000; ++k) s = sin(s) + x[k % 8]; if (s == 1e9) y[0] = s;"


@pytest.fixture
def driver(monkeypatch):
    return FaultyDriver(monkeypatch)


def ones(rows):
    return {"x": np.ones((rows, 8), np.float32)}


def doubling():
    graph = vkviz.Graph()
    graph.output(graph.input("x", (3, 8)).mul(2, name="twice").neg())
    return graph


def assert_doubles(session, rows):
    assert (session.run(ones(rows))["output_0"] == -2).all()


def child_of(session):
    return session.runner.executor.process.pid


def assert_fails_clearly(status, complaint, words):
    assert status == 3, complaint
    assert complaint.startswith("vkviz: ")
    assert words in complaint.partition("\n")[0]


# Each call of the driver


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


# Memory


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


# The child process


def test_state_outlives_a_killed_child():
    with vkviz.Session(accumulator(), isolated=True) as session, vkviz.Session(accumulator()) as undisturbed:
        for rows in (3, 5, 2):
            assert_close(session.run(ones(rows))["output_0"], undisturbed.run(ones(rows))["output_0"])
            if rows == 5:
                os.kill(child_of(session), signal.SIGKILL)
                assert_close(session.tensor("total"), undisturbed.tensor("total"))
                os.kill(child_of(session), signal.SIGSEGV)


def test_a_dispatch_that_always_crashes_is_named(monkeypatch):
    with vkviz.Session(doubling(), isolated=True) as session:
        fatal, real_run = session.plan.spans["neg_0"].start, RemoteExecutor.run

        def crashing_run(executor, start, stop, timed):
            if start <= fatal < stop:
                os.kill(executor.process.pid, signal.SIGKILL)
            return real_run(executor, start, stop, timed)

        monkeypatch.setattr(RemoteExecutor, "run", crashing_run)
        with pytest.raises(DeviceLostError, match=r"crashed .* neg_0, shader"):
            session.run(ones(3))
        session.run_to("twice")
        assert (session.tensor("twice") == 2).all()


@pytest.fixture
def alarm_as_ctrl_c():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield
    signal.signal(signal.SIGALRM, before)


@pytest.mark.usefixtures("alarm_as_ctrl_c")
def test_an_interrupted_call_leaves_no_answer_for_the_next():
    with vkviz.Session(doubling(), isolated=True) as session:
        assert_doubles(session, 3)
        child = child_of(session)
        os.kill(child, signal.SIGSTOP)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            session.tensor("twice")
        assert (session.tensor("neg_0") == -2).all()
        assert child_of(session) != child


def before_an_endless_shader(folder):
    shader = buffer_shader(Path(folder), ENDLESS, local=64, global_size=(64000, 60000))
    session = vkviz.Session(doubling(), shader={"neg_0": shader}, timeout=300)
    session.run_to("twice")
    return session


def test_closing_does_not_wait_for_another_threads_run(tmp_path):
    with ThreadPoolExecutor() as pool:
        with before_an_endless_shader(tmp_path) as session:
            running = pool.submit(session.run)
            time.sleep(0.5)
        assert "the session is closed" in str(running.exception())


@pytest.mark.parametrize("isolated", [False, True])
def test_closing_at_any_moment_ends_another_threads_runs(isolated):
    def run_for_ever(session):
        while True:
            assert_doubles(session, 3)

    for delay in np.random.default_rng(0).uniform(0, 0.01, 8):
        with ThreadPoolExecutor() as pool:
            with vkviz.Session(doubling(), isolated=isolated) as session:
                assert_doubles(session, 3)
                running = pool.submit(run_for_ever, session)
                time.sleep(delay)
            with pytest.raises(vkviz.InputError, match="the session is closed"):
                running.result()


def hang_in_a_shader(folder):
    session = before_an_endless_shader(folder)
    print(child_of(session), flush=True)
    session.run()


def test_a_child_in_an_endless_shader_ends_with_its_parent(tmp_path):
    with script(
        __file__, "hang_in_a_shader(sys.argv[1])", tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as parent:
        child = int(parent.stdout.readline())
        time.sleep(0.5)
        parent.kill()
        with ThreadPoolExecutor() as pool:
            try:
                pool.submit(parent.stdout.read).result(timeout=60)  # the child holds the pipe's other end
            except TimeoutError:
                os.kill(child, signal.SIGKILL)
                raise


# The disk and the cache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "vkviz"


def small_shaders():
    return [Shader("small", f"#version 450\nshared int x;\nvoid main() {{ x = {number}; }}") for number in range(2)]


def checked_run(**options):
    result = command(*CHECKED_RUN, **options)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: entry.write_bytes(entry.read_bytes()[:-4]),
        lambda entry, other: entry.write_bytes(b""),
        lambda entry, other: entry.write_bytes(np.random.default_rng(0).bytes(entry.stat().st_size)),
        lambda entry, other: entry.write_bytes(other.read_bytes()),
        lambda entry, other: (entry.unlink(), entry.mkdir()),
    ],
    ids=["truncated", "empty", "garbage", "another shader's", "a folder"],
)
def test_a_damaged_entry_is_compiled_again(cache, damage):
    compiled = compiler.compile_shaders(small_shaders())
    damage(*cache.glob("spirv/*"))
    assert compiler.compile_shaders(small_shaders()) == compiled


def test_a_cache_that_cannot_be_written(cache):
    cache.parent.write_text("a file in its way stops root too")
    assert len(compiler.compile_shaders(small_shaders())) == 2


def test_two_instances_fill_one_cache(cache):
    with ThreadPoolExecutor() as pool:
        for each in [pool.submit(checked_run) for _ in range(2)]:
            each.result()
    checked_run(env=os.environ | {"PATH": ""})  # without a compiler, so every entry is whole


def on_small_disks(disks, *arguments):
    """Run a command with a file system of so many bytes, all free or all taken, on each of these folders."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode:
        pytest.skip("this system lets no process have mounts of its own")
    mounts = (
        f"mount -t tmpfs -o size={size or 4096} none '{folder}' && {'true' if size else f'echo > {folder}/full'}"
        for folder, size in disks.items()
    )
    wrapper = ["unshare", "-rm", "sh", "-c", f'{" && ".join(mounts)} && exec "$@"', "sh"]
    return subprocess.run([*wrapper, sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)


def test_a_full_disk_under_the_cache_and_shared_memory(cache):
    cache.parent.mkdir()  # the driver's own cache is there too
    code = "import sys, vkviz; assert vkviz.Session(vkviz.load(sys.argv[1]), isolated=True).compare() == []"
    result = on_small_disks({cache.parent: 0, "/dev/shm": 0}, "-c", code, MODEL / "model.pte")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_full_disk_under_the_compiler_does_not_spoil_the_cache(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    result = on_small_disks({scratch: 32 * 1024}, "-m", "vkviz", *CHECKED_RUN)  # room for sources, not for results
    assert_fails_clearly(result.returncode, result.stderr, "No space left on device")
    checked_run()
