"""The layer records a page that the host read like one that it wrote. Only what it wrote may be fed to a replay."""

from random import Random

import numpy as np
import pytest

import vkviz
from capture_writer import OK, STORAGE, Program, handles, u32, u64, words
from vkviz.formats.gfxr.capture import GapKind
from vkviz.formats.gfxr.intervals import Intervals
from vkviz_runtime.trace.commands import Copy, Fill, HostWrite


@pytest.fixture
def program():
    return Program()


@pytest.fixture
def x(program):
    program.touch(buffer := program.buffer("x"), words())
    return buffer


@pytest.fixture
def y(program, x):
    """The result of a finished dispatch."""
    program.dispatch("double", x, buffer := program.buffer("y"))
    return buffer


def inputs(capture):
    return [(each.target, each.offset, each.content.nbytes) for each in capture.trace.commands if each.op == "upload"]


def read_backs(capture):
    """Each as its resource and what is known of it."""
    found = []
    for each in capture.read_backs:
        flags = {"sure": each.is_sure, "fed": each.host_write is not None, "likely input": each.is_likely_input}
        found.append((each.span.resource, *(name for name, is_set in flags.items() if is_set)))
    return found


def test_a_result_is_read_back_and_not_fed_in(program, y, tmp_path):
    program.touch(y, words(20).ljust(4096, b"\7"))
    capture = program.read(tmp_path)
    (result,) = capture.read_backs
    assert (result.position, result.span, result.writer, result.is_sure) == (2, ("y", 0, 16), 1, True)
    assert (result.read().tobytes(), inputs(capture)) == (words(20), [("x", 0, 16)])


def test_each_round_has_its_input_and_its_result(program, x, y, tmp_path):
    program.touch(y, words(20))
    program.touch(x, words(30))
    program.dispatch("double", x, y)
    program.touch(y, words(99))
    capture = program.read(tmp_path)
    assert inputs(capture) == [("x", 0, 16)] * 2
    assert read_backs(capture) == [("y", "sure")] * 2


def test_the_last_result_is_sure_even_if_it_is_all_zeros(program, y, tmp_path):
    program.touch(y, bytes(16))
    assert read_backs(program.read(tmp_path)) == [("y", "sure")]


@pytest.mark.parametrize("where", ["within a submit", "while recording", "in a failed submit"])
def test_the_inputs_of_work_that_never_ran_accuse_nobody(where, program, y, tmp_path):
    program.touch(y, words(20))
    if where == "while recording":
        program.commands().run("add", y)
    elif where == "in a failed submit":
        program.submit(result=-2)
    assert read_backs(program.read(tmp_path, ends=where != "within a submit")) == [("y",)]


def test_a_result_that_a_later_dispatch_reads_may_be_either(program, x, y, tmp_path):
    program.touch(y, words(20))
    program.dispatch("double", y, x)
    capture = program.read(tmp_path)
    assert read_backs(capture) == [("y", "fed")]
    assert capture.read_backs[0].position == capture.read_backs[0].host_write == 2


def test_an_input_in_the_place_of_a_spent_result_is_likely_one(program, x, y, tmp_path):
    program.dispatch("double", y, x)
    program.touch(y, words(20))
    program.dispatch("double", y, x)
    assert read_backs(program.read(tmp_path)) == [("y", "fed", "likely input")]


@pytest.mark.parametrize("is_changed_at_once", [False, True])
def test_staging_memory_that_goes_both_ways(is_changed_at_once, program, y, tmp_path):
    program.run(program.commands().copy(y, staging := program.buffer("staging")))
    program.touch(staging, words(70 if is_changed_at_once else 20))
    program.touch(staging, words(70))
    program.run(program.commands().copy(staging, y))
    capture = program.read(tmp_path)
    wanted = [(), ("fed",)] if is_changed_at_once else [("sure",), ("fed", "likely input")]
    assert [each[1:] for each in read_backs(capture)] == wanted
    assert capture.trace.commands[-2].read().tobytes() == words(70)


def test_a_new_buffer_in_the_memory_of_a_destroyed_one(program, x, tmp_path):
    memory = program.memory()
    program.dispatch("double", x, old := program.buffer("old", memory=memory))
    program.destroy(old)
    program.touch(new := program.buffer("new", memory=memory), words(20))
    program.run(program.commands().copy(new, x, 8))
    assert [each[1:] for each in read_backs(program.read(tmp_path))] == [("fed", "likely input"), ("likely input",)]


@pytest.mark.parametrize(("before", "again"), [(None, bytes(16)), (words(5), words(5)), (words(5), words(9))])
def test_an_output_that_the_host_may_have_reset_accuses_nobody(before, again, program, x, tmp_path):
    y = program.buffer("y")
    if before:
        program.touch(y, before)
    program.dispatch("double", x, y)
    program.touch(y, again)
    program.dispatch("double", x, y)
    assert read_backs(program.read(tmp_path)) == [("y", "fed")]


@pytest.mark.parametrize(("is_mapped_again", "wanted"), [(False, ("y",)), (True, ("y", "sure"))])
def test_a_page_that_the_host_wrote_to_may_be_stale_beside_that(is_mapped_again, wanted, program, tmp_path):
    memory = program.memory()
    x, y, far = (program.buffer(name, 16, memory, at) for name, at in (("x", 0), ("y", 16), ("far", 2**14)))
    program.run(program.commands().run("double", x, y).run("double", x, far))
    if is_mapped_again:
        program.map(memory)
    program.touch(x, words(count=2**12 + 4))
    program.run(program.commands().copy(x, program.buffer("copy")))
    capture = program.read(tmp_path)
    assert (inputs(capture), read_backs(capture)) == ([("x", 0, 16)], [wanted, ("far", "sure")])


def test_a_neighbour_that_is_unchanged_casts_no_doubt(program, tmp_path):
    memory = program.memory()
    x, y = program.buffer("x", 16, memory), program.buffer("y", 16, memory, 16)
    program.touch(x, words() + bytes(16))
    program.dispatch("double", x, y)
    program.touch(x, words() + words(20))
    program.dispatch("double", x, y)
    assert read_backs(program.read(tmp_path)) == [("y", "sure")]


@pytest.mark.parametrize("wait", ["none", "timeout", "poll", "fence", "another's", "device", "event"])
def test_a_result_counts_only_once_the_host_has_waited(wait, program, x, tmp_path):
    y = program.buffer("y")
    program.submit(program.commands().run("double", x, y).call(0x07B, u64(8), u32(0)), fence=7)
    for _ in range(1000):
        program.call(0x026, u64(2, 7), u32(1))
    waits = {
        "timeout": (0x027, u64(2), handles(7), u32(1), u64(0), u32(2)),
        "poll": (0x026, u64(2, 7), OK),
        "fence": (0x027, u64(2), handles(7), u32(1), u64(0), OK),
        "another's": (0x013, u64(program.new_queue()), OK),
        "device": (0x014, u64(2), OK),
        "event": (0x02C, u64(2, 8), u32(3)),
    }
    if wait in waits:
        program.call(*waits[wait])
    program.touch(y, words(20))
    program.dispatch("double", y, x)
    capture = program.read(tmp_path)
    if wait in ("none", "timeout", "another's"):
        assert (read_backs(capture), inputs(capture)) == ([], [("x", 0, 16)])
        assert [(each.kind, each.commands) for each in capture.gaps] == [(GapKind.UNRECORDED, (2,))]
    else:
        assert (read_backs(capture), capture.gaps) == ([("y", "fed")], [])


@pytest.mark.parametrize(("offset", "fences", "is_sure"), [(16, [7, 8], False), (16, [8], True), (2**14, [7, 8], True)])
def test_a_page_may_be_fetched_before_the_last_of_its_results(offset, fences, is_sure, program, x, tmp_path):
    results = program.buffer("results", 2**15)
    for fence, at in ((7, 0), (8, offset)):
        program.submit(program.commands().copy(x, results, target_offset=at), fence=fence)
    for fence in fences:
        program.call(0x026, u64(2, fence), OK)
    program.touch(results, words(count=2**13))
    assert [each.is_sure for each in program.read(tmp_path).read_backs] == [is_sure] * 2


def test_an_input_behind_a_wide_binding_is_still_fed(program, x, tmp_path):
    pool = program.buffer("pool", 512)
    program.dispatch("double", x, pool)
    program.touch(pool, words(20), offset=256)
    program.run(program.commands().run("double", x, pool).run("double", (STORAGE, (pool, 256, 16)), x))
    assert inputs(program.read(tmp_path))[1] == ("pool", 256, 16)


def test_weights_are_not_decompressed_on_opening(tmp_path):
    program = Program(1)
    weights = program.buffer("weights")
    program.block(3 | 1 << 31, u32(0x10002) + u64(1, weights + 1, 0, 16) + b"not LZ4")
    program.run(program.commands().copy(weights, program.buffer()))
    upload = program.read(tmp_path).trace.commands[0]
    with pytest.raises(vkviz.InputError, match="does not decompress"):
        upload.read()


@pytest.mark.parametrize("seed", range(30))
def test_a_replay_gives_what_a_random_program_read(seed, tmp_path):
    """The host reads and writes at random between copies and fills. No sure read-back may differ, or be fed in."""
    random, program = Random(seed), Program()
    buffer, device = program.buffer("all", 64), np.zeros(64, np.uint8)
    program.touch(buffer, device.tobytes())
    for _ in range(20):
        (source, target), size = (8 * each for each in random.sample(range(8), 2)), random.choice([4, 8])
        if (kind := random.randrange(4)) == 0:
            program.run(program.commands().fill(buffer, word := random.getrandbits(32), target, size))
            device[target : target + size].view("<u4")[:] = word
        elif kind == 1:
            program.touch(buffer, device.tobytes())
        else:
            if kind == 2:
                device[source : source + size] = list(random.randbytes(size))
                program.touch(buffer, device.tobytes())
            program.run(program.commands().copy(buffer, buffer, size, source, target))
            device[target : target + size] = device[source : source + size]
    program.touch(buffer, device.tobytes())
    capture = program.read(tmp_path)
    states = [np.full(64, 0xA5, np.uint8)]
    for command in capture.trace.commands:
        states.append(state := states[-1].copy())
        match command:
            case HostWrite(offset=offset):
                state[offset : offset + command.content.nbytes] = command.read()
            case Fill(offset=offset, size=size):
                state[offset : offset + size].view("V4")[:] = command.pattern
            case Copy(size=size):
                state[command.target_offset :][:size] = state[command.source_offset :][:size]
    sure = [each for each in capture.read_backs if each.is_sure]
    assert sure
    for each in sure:
        assert each.host_write is None
        assert states[each.position][each.span.offset :][: each.span.size].tolist() == each.read().tolist()


def test_intervals_agree_with_a_list():
    random, intervals, plain = Random(0), Intervals(0), [0] * 40
    for number in range(1, 500):
        start, stop = sorted(random.sample(range(41), 2))
        runs = list(intervals.runs(start, stop))
        assert [item for first, last, item in runs for _ in range(first, last)] == plain[start:stop]
        assert all(first < last for first, last, _ in runs)
        intervals.assign(start, stop, number)
        plain[start:stop] = [number] * (stop - start)
