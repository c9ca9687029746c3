"""A capture is untrusted: it gives a Capture or one clear message, and soon."""

import zlib

import pytest

import vkviz
from capture_writer import NULL, STORAGE, Program, counted, extension, typed, u32, u64, words
from vkviz.formats.gfxr.reading import read
from vkviz_runtime import limits


@pytest.fixture
def program():
    return Program(2)


def refused(limit):
    return pytest.raises(vkviz.InputError, match=f"cannot open .*gfxr: .*{limit:,}")


def test_a_file_that_is_cut_short_keeps_its_whole_submits(tmp_path):
    program = Program(1)
    x, y = program.buffer("x"), program.buffer("y")
    for start in range(3):
        program.touch(x, words(start))
        program.run(program.commands().copy(x, y))
    whole, counts = program.content(), []
    ends = {len(whole) - len(b"".join(program.blocks[index:])) for index in range(len(program.blocks) + 1)}
    for length in {*range(24, len(whole), 37), *ends}:
        (path := tmp_path / f"{length}.gfxr").write_bytes(whole[:length])
        capture = read(path)
        assert (capture.is_cut_short, capture.gaps) == (length not in ends, [])
        counts.append((length, len(capture.trace.commands)))
    assert list(dict.fromkeys(count for _, count in sorted(counts))) == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"GFXR", "not a capture"),
        (b"RDOC" + bytes(40), "not a capture"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"GFXR" + u32(1, 0, 0), "version 1.0"),
        (b"GFXR" + u32(0, 0, 2, 1), "within its header"),
        (b"GFXR" + u32(0, 0, -1), "options"),
        (b"GFXR" + u32(0, 0, 1, 1, 9), "compression, number 9"),
        (b"GFXR" + u32(0, 0, 0) + bytes(64), "damaged"),
        (b"GFXR" + u32(0, 0, 0) + u64(4) + u32(6, 0), "Direct3D"),
        (b"GFXR" + u32(0, 0, 0) + u64(12) + u32(3, 34) + u64(0), "asset file"),
        (b"GFXR" + u32(0, 0, 0) + u64(14) + u32(4, 0x1106E) + bytes(10), "too short"),
    ],
)
def test_a_file_of_another_kind_is_refused_by_name(content, message, tmp_path):
    (path := tmp_path / "other.gfxr").write_bytes(content)
    with pytest.raises(vkviz.InputError, match=f"other.gfxr.*{message}"):
        read(path)


def test_a_call_cannot_unpack_to_more_than_it_states(program, tmp_path):
    program.block(4 | 1 << 31, u32(0x1106E) + u64(1, 20) + zlib.compress(bytes(2**22)))
    with pytest.raises(vkviz.InputError, match="does not decompress to its stated size"):
        program.read(tmp_path)


def test_stated_sizes(program, tmp_path):
    program.block(4 | 1 << 31, u32(0x1106E) + u64(1, limits.MAX_CALL_BYTES + 1) + b"x")
    with refused(limits.MAX_CALL_BYTES):
        program.read(tmp_path)
    del program.blocks[-2:]
    program.meta(2, u64(5, 0, limits.MAX_UNPACKED_BYTES + 1), b"x")
    with refused(limits.MAX_UNPACKED_BYTES):
        program.read(tmp_path)


def test_a_huge_buffer_counts_only_as_far_as_it_is_used(program, tmp_path):
    buffer = program.buffer("huge", 2**60)
    program.run(program.commands().fill(buffer, 0, size=16))
    assert program.read(tmp_path).trace.resources["huge"].nbytes == 16
    program.run(program.commands().fill(buffer, 0))
    with refused(limits.MAX_RESOURCE_BYTES):
        program.read(tmp_path)


def test_commands_that_multiply(program, tmp_path):
    commands = program.commands().fill(program.buffer(), 0)
    for _ in range(10):
        commands = program.commands().execute(commands, commands)
    program.submit(*[commands] * 2000)
    with refused(limits.MAX_CAPTURED_COMMANDS):
        program.read(tmp_path)
    del program.blocks[-2:]
    for _ in range(64):
        commands.execute(commands)
    with refused(limits.MAX_CAPTURED_COMMANDS):
        program.read(tmp_path)


def test_descriptors_that_multiply(program, tmp_path):
    huge = program.new_set(program.set_layout(STORAGE, lengths=[2**32 - 1]))
    program.update(copies=[typed(u64(huge), u32(0, 0), u64(huge), u32(0, 1, 2**31))])
    with refused(limits.MAX_DESCRIPTORS):
        program.read(tmp_path)


def test_a_long_chain_and_a_long_array(program, tmp_path):
    chain = NULL
    for _ in range(limits.MAX_EXTENSIONS + 1):
        chain = extension(1000072000, u32(0), chain=chain)
    program.buffer(chain=chain)
    with refused(limits.MAX_EXTENSIONS):
        program.read(tmp_path)
    program = Program()
    program.call(0x04F, u64(2), u32(1, 0xE4), u64(0, 2**62), counted([]))
    with pytest.raises(vkviz.InputError, match="longer than its call"):
        program.read(tmp_path)


def test_many_queues(program, tmp_path):
    for _ in range(limits.MAX_QUEUES):
        program.new_queue()
    with refused(limits.MAX_QUEUES):
        program.read(tmp_path)


def test_names_stay_distinct_and_printable(program, tmp_path):
    buffers = [program.buffer(name) for name in ("a", "a", "a_1", "a\0\x1b", "a.1", "b" * 5000)]
    commands = program.commands()
    for each in buffers:
        commands.fill(each, 0)
    program.run(commands)
    names = program.read(tmp_path).trace.resources
    assert len(names) == len(buffers)
    assert all(name.isprintable() and len(name) < limits.MAX_NAME_LENGTH for name in names)


def test_a_file_that_changes_after_opening_is_not_read(program, tmp_path):
    program.touch(x := program.buffer(), words())
    program.run(program.commands().copy(x, program.buffer()))
    capture = program.read(tmp_path)
    with capture.path.open("ab") as file:
        file.write(b"more")
    with pytest.raises(vkviz.InputError, match="changed after it was opened"):
        capture.trace.commands[0].read()
