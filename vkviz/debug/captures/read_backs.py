"""Judge a replay by the results that the recording device gave, as far as the program read them."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from vkviz.debug.captures.differences import Allowance, Difference, Grade, allowance_for, arithmetic_of, difference
from vkviz.debug.captures.findings import dispatches_listed, finding_at
from vkviz.debug.captures.provenance import Piece, feeding, pieces_of
from vkviz.debug.captures.run import CaptureRun
from vkviz.debug.captures.spans import described
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.progress import Progress
from vkviz.debug.verdict import Report
from vkviz.formats.gfxr.capture import ReadBack
from vkviz.wording import amount, counted, listing
from vkviz_runtime.errors import DispatchLostError
from vkviz_runtime.tensor import Array, Tensor
from vkviz_runtime.trace.commands import HostWrite

_LITTER = b"\x4b"  # as a float of any width it is finite, and large enough to show in a sum


class _Outcome(NamedTuple):
    read_back: ReadBack
    piece: Piece
    difference: Difference
    nbytes: int  # that were compared
    needs_zeros: bool = False  # it agrees only if memory starts as zeros
    is_undetermined: bool = False  # some of it depends on memory that nothing wrote, and is not as recorded


class Survey(NamedTuple):
    """By its number, the bytes of each read-back that a replay does not give as they were recorded."""

    from_zeros: dict[int, Array]  # in memory that nothing has written, as any replay has
    from_litter: dict[int, Array]


def survey(run: CaptureRun, progress: Progress, *, tries_litter: bool) -> Survey:
    """Replay it all, and measure what each command writes."""
    capture, from_zeros = run.program.capture, dict[int, Array]()
    from_litter = _from_litter(run, progress) if tries_litter and capture.read_backs else {}
    due = defaultdict(list)
    for number, each in enumerate(capture.read_backs):
        due[each.position].append(number)
    count = len(capture.trace.commands)
    for index in progress.through(range(count), count):
        run.footprints(index)
        from_zeros |= _unlike(run, due[index + 1])
    run.seek(count)
    if from_litter is None:  # nothing that differs can be relied on
        from_litter = {number: ~got for number, got in from_zeros.items()}
    return Survey(from_zeros, from_litter)


def _unlike(run: CaptureRun, numbers: Iterable[int]) -> dict[int, Array]:
    unlike = {}
    for number in numbers:
        each = run.program.capture.read_backs[number]
        if not np.array_equal(got := run.replay.peek(each.position, [each.span])[0], each.read()):
            unlike[number] = got
    return unlike


def _from_litter(run: CaptureRun, progress: Progress) -> dict[int, Array] | None:
    """None if the device does not survive that, as with a loop whose count nothing has written."""
    trace, count = run.program.raw, len(run.program.capture.read_backs)
    littered = [each._replace(read=partial(_litter, each.tensor)) for each in trace.uploads]
    run.replay.follow(dataclasses.replace(trace, uploads=littered))
    try:
        return _unlike(run, progress.through(range(count), count))
    except DispatchLostError:
        return None
    finally:
        run.replay.follow(trace)


def _litter(tensor: Tensor) -> Array:
    element = np.frombuffer(_LITTER * tensor.dtype.itemsize, tensor.dtype.numpy)
    return np.broadcast_to(element, tensor.shape)


def judge_read_backs(run: CaptureRun, found: Survey, atol: float, rtol: float) -> Report:
    program, capture = run.program, run.program.capture
    recorders = {(each.name, each.api_version) for each in capture.devices}
    is_same_code = not program.shaders and recorders == {(run.device.name, run.device.api_version)}
    arithmetic = arithmetic_of(program.raw, program.raw.dispatches.values())
    allowance = allowance_for(arithmetic, is_same_code=is_same_code, is_one_step=False)._replace(atol=atol, rtol=rtol)
    outcomes = [
        _outcome(run, each, piece, found.from_zeros.get(number), found.from_litter.get(number), allowance)
        for number, each in enumerate(capture.read_backs)
        if each.writer not in capture.affected
        for piece in pieces_of(run, each.span, each.position)
    ]
    return _report(run, outcomes)


def _outcome(
    run: CaptureRun, read_back: ReadBack, piece: Piece, got: Array | None, littered: Array | None, allowance: Allowance
) -> _Outcome:
    """`got` and `littered` are None if they are as recorded."""
    if got is None and littered is None:
        return _Outcome(read_back, piece, Difference(Grade.SAME), int(piece.is_own.sum()))
    dtype = run.program.view_of(piece.value).dtype
    whole = partial(_in_whole_elements, piece, dtype.itemsize)
    expected, judged = whole(read_back.read()[piece.at]), whole(piece.is_own)
    ours = expected if got is None else whole(got[piece.at])
    other = expected if littered is None else whole(littered[piece.at])
    found = difference(ours, expected, judged, dtype, allowance)
    if found.grade <= Grade.ROUNDING:
        needs_zeros = difference(other, ours, judged, dtype, allowance).grade > Grade.ROUNDING
        return _Outcome(read_back, piece, found, int(judged.sum()), needs_zeros)
    is_firm = judged & np.repeat((ours == other).reshape(-1, dtype.itemsize).all(axis=1), dtype.itemsize)
    found = difference(ours, expected, is_firm, dtype, allowance)
    return _Outcome(read_back, piece, found, int(is_firm.sum()), is_undetermined=found.grade <= Grade.ROUNDING)


def _in_whole_elements(piece: Piece, itemsize: int, by_byte: Array) -> Array:
    before = piece.value_offset % itemsize
    return np.pad(by_byte, (before, -(before + len(by_byte)) % itemsize))


def _report(run: CaptureRun, outcomes: list[_Outcome]) -> Report:
    program, trace = run.program, run.program.raw
    made = [each for each in outcomes if not isinstance(trace.commands[each.piece.command], HostWrite)]
    agreeing = [each for each in made if each.difference.grade <= Grade.ROUNDING and not each.is_undetermined]
    wrong = [each for each in outcomes if each.read_back.is_sure and each.difference.grade is Grade.WRONG]
    confirmed = feeding(run, (each.piece.command for each in agreeing))
    report = Report([_wrong(run, wrong, confirmed)] if wrong else [])
    report += [_needing_zeros(run, each) for each in agreeing if each.needs_zeros][:1]
    report.unjudged += _doubts(run, made)
    judged = confirmed | feeding(run, (each.piece.command for each in made if each.read_back.is_sure))
    judged |= program.capture.affected.keys()  # the gaps speak for those
    unseen = [index for index in trace.dispatches if trace.writes[index] and index not in judged]
    if not program.capture.read_backs:
        advice = "Compare with a second device, by --against device=NAME."
        report.unjudged.append(f"any value, as {program.title} holds no result that the program read back. {advice}")
    elif unseen:
        names = dispatches_listed(program, unseen)
        report.unjudged.append(f"{names}, from which nothing leads to a result that {program.title} holds.")
    report.coverage += _coverage(run, agreeing, made, len(confirmed & trace.dispatches.keys()))
    return report


def _doubts(run: CaptureRun, outcomes: list[_Outcome]) -> Iterator[str]:
    sure = [each for each in outcomes if each.read_back.is_sure]
    if doubtful := [each for each in sure if each.difference.grade is Grade.DOUBTFUL]:
        worst = max(doubtful, key=lambda each: each.difference.error)
        yield (
            f"{listing(dict.fromkeys(each.piece.value for each in doubtful), 3)}, where {worst.difference.text}. "
            "That is more than rounding usually gives, and too little to be surely a fault."
        )
    unsure = (each for each in outcomes if not (each.read_back.is_sure or each.read_back.is_likely_input))
    if changed := dict.fromkeys(each.piece.value for each in unsure if each.difference.grade > Grade.ROUNDING):
        yield f"{listing(changed, 3)}, where the recording has other values, which the host may have put there."
    if undetermined := dict.fromkeys(each.piece.value for each in sure if each.is_undetermined):
        yield f"a part of {listing(undetermined, 3)}, which depends on memory that no recorded command wrote."


def _coverage(run: CaptureRun, agreeing: list[_Outcome], made: list[_Outcome], confirmed: int) -> Iterator[str]:
    if agreeing:
        trace = run.program.raw
        worst = max(each.difference.error for each in agreeing)
        is_exact = all(each.difference.grade is Grade.SAME for each in agreeing)
        how = "to the very bytes" if is_exact else f"within {worst:.1g} of their size"
        count = counted(sum(bool(trace.writes[index]) for index in trace.dispatches), "dispatch", "es")
        nbytes = amount(sum(each.nbytes for each in agreeing))
        yield f"{nbytes} of recorded results agree {how}, and {confirmed:,} of the {count} lead to those."
    differing = (each.read_back for each in made if each.difference.grade > Grade.ROUNDING)
    if fed := {each.host_write for each in differing if each.host_write is not None}:
        yield f"In {counted(len(fed), 'place')}, what the host left over a result was taken for a new input."


def _wrong(run: CaptureRun, wrong: list[_Outcome], confirmed: set[int]) -> Finding:
    program, trace = run.program, run.program.raw
    first = min(wrong, key=lambda each: (each.read_back.position, each.piece.command))
    piece, read_back = first.piece, first.read_back
    maker = read_back.writer if isinstance(trace.commands[piece.command], HostWrite) else piece.command
    causes = sorted(feeding(run, [maker]) & trace.dispatches.keys())
    blamed = causes[-1] if causes else maker
    recorder = listing(each.name for each in program.capture.devices) or "the recording device"
    message = (
        f"The program read {described(read_back.span)}, and {recorder} had left other values there than the replay "
        f"does: in {piece.value}, {first.difference.text} in the recording."
    )
    advice = "the same with --against device=NAME, where both devices are at hand; it judges each dispatch by itself."
    if earlier := [index for index in causes[:-1] if index not in confirmed]:
        message += f" The cause is here or in {dispatches_listed(program, earlier)}, whose results were not recorded."
    if later := len({each.read_back.position for each in wrong}) - 1:
        message += f" {counted(later, 'later read')} of the program's differ too."
    itemsize = program.view_of(piece.value).dtype.itemsize
    byte = piece.value_offset // itemsize * itemsize + first.difference.first_byte
    return finding_at(
        program,
        blamed,
        Kind.WRONG_VALUES,
        Severity.ERROR,
        message,
        advice if earlier else "",
        value=piece.value,
        byte=byte,
    )


def _needing_zeros(run: CaptureRun, outcome: _Outcome) -> Finding:
    message = (
        f"{outcome.piece.value} is what the program got only if memory that nothing has written holds zeros. "
        "Vulkan does not promise that."
    )
    advice = "clearing each buffer before its first use."
    piece = outcome.piece
    return finding_at(
        run.program, piece.command, Kind.UNINITIALIZED, Severity.WARNING, message, advice, value=piece.value
    )
