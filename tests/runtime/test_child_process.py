"""The process that runs Vulkan may die, hang or be left at any moment."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import vkviz
from failing import assert_doubles, child_of, doubling, ones
from planting import endless_shader
from support import accumulator, assert_close, script, wait_until
from vkviz_runtime.errors import CancelledError, DeviceLostError
from vkviz_runtime.gpu.child import ChildExecutor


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
        fatal, real_run = session.plan.spans["neg_0"].start, ChildExecutor.run

        def crashing_run(executor, start, stop, timed):
            if start <= fatal < stop:
                os.kill(executor.process.pid, signal.SIGKILL)
            return real_run(executor, start, stop, timed)

        monkeypatch.setattr(ChildExecutor, "run", crashing_run)
        with pytest.raises(DeviceLostError, match=r"crashed .* neg_0, shader"):
            session.run(ones(3))
        session.run_to("twice")
        assert (session.tensor("twice") == 2).all()


@pytest.mark.usefixtures("alarm_as_ctrl_c")
def test_an_interrupted_call_leaves_no_answer_for_the_next():
    with vkviz.Session(doubling(), isolated=True) as session:
        assert_doubles(session, 3)
        child = child_of(session)
        os.kill(child, signal.SIGSTOP)
        signal.setitimer(signal.ITIMER_REAL, 1)
        with pytest.raises(KeyboardInterrupt):
            session.tensor("twice")
        assert (session.tensor("neg_0") == -2).all()
        assert child_of(session) != child


def before_an_endless_shader(folder):
    session = vkviz.Session(doubling(), shader={"neg_0": endless_shader(Path(folder))}, timeout=300)
    session.run_to("twice")
    return session


def test_a_shader_can_be_stopped_and_the_state_stays(tmp_path):
    def is_stopped():
        session.runner.stop_shader()
        return running.done()

    with vkviz.Session(accumulator()) as undisturbed:
        undisturbed.run()
        expected = undisturbed.run()["output_0"]
    with ThreadPoolExecutor() as pool, vkviz.Session(accumulator(), storage="buffer", timeout=300) as session:
        session.run()
        session.next_call()
        session.set_shader("shares", endless_shader(tmp_path))
        running = pool.submit(session.run)
        wait_until(is_stopped)
        with pytest.raises(CancelledError, match="shares, shader"):
            running.result()
        session.set_shader("shares", None)
        assert_close(session.run()["output_0"], expected)


def test_closing_does_not_wait_for_another_threads_run(tmp_path):
    with ThreadPoolExecutor() as pool:
        with before_an_endless_shader(tmp_path) as session:
            running = pool.submit(session.run)
            time.sleep(0.5)
        assert "the session is closed" in str(running.exception())


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.usefixtures("long_trial")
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
