"""Which tensor is for which input or output: by name, by position or by shape. In doubt, nothing is chosen."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from vkviz.debug.tensor_source.entries import FileEntry, PortRole, place_in
from vkviz.debug.tensor_source.ports import ModelPort, Ports
from vkviz.wording import listing
from vkviz_runtime.errors import InputError

Matches = dict[int, FileEntry]  # by the port's number

_USUAL_KEYS = {PortRole.INPUT: ("input", "inputs"), PortRole.OUTPUT: ("output", "outputs", "expected")}


def by_name_or_place(side: Ports, entries: Sequence[FileEntry], is_from_vkviz: bool) -> Matches:
    """As many as the file settles. The model's own names win over positions."""
    count, named = len(side.ports), _by_name(side, entries)
    placed = {each.place[1]: each for each in entries if each.place and each.place[0] is side.role}
    is_all_placed = placed.keys() == set(range(count))
    if (
        is_from_vkviz
        and is_all_placed
        and side.role is PortRole.OUTPUT
        and not any(each.name for each in placed.values())
    ):
        return placed  # another export of the model may use the same names for other tensors
    if len(named) == count:
        if not is_from_vkviz:
            _check_leftovers(side, named, placed)
        return named
    # Keras counts its names from 1, so a file that counts from 0 has some of them by accident.
    unclaimed = {number: each for number, each in placed.items() if _is_unclaimed(side, number, each)}
    if is_all_placed and unclaimed and all(place_in(each.name or each.key) for each in placed.values()):
        return placed
    if is_from_vkviz and not is_all_placed:  # it is from another model, or from a part of this one
        unclaimed = {number: each for number, each in unclaimed.items() if each.key in side.known and number < count}
    else:
        _check_leftovers(side, named, unclaimed)
    return unclaimed | named


def completed(side: Ports, entries: Sequence[FileEntry], matches: Matches, title: str) -> tuple[Matches, list[str]]:
    """With a tensor for every port, and a note for each that only its shape has chosen."""
    if len(matches) == len(side.ports):
        return matches, []
    spare = spare_entries(side, entries, matches)
    if ordered := in_saved_order(side, spare, matches):
        return ordered | matches, []
    waiting = {at: port for at, port in enumerate(side.ports) if at not in matches}
    has_names = any(not place_in(name) for port in waiting.values() for name in port.names)
    # A file that follows the model's names or numbers would have done so for the missing tensor too.
    if not spare or any(has_names or each.place for each in matches.values()):
        raise lacking(side, matches, f"{title} holds {listing(each.key for each in entries) or 'nothing'}")
    usual = [each for each in spare if each.key in _USUAL_KEYS[side.role]]
    if len(side.ports) == 1 == len(usual or spare):
        return {0: (usual or spare)[0]}, [] if usual else [f"{side.ports[0].name} is taken to be {spare[0]}"]
    found = _by_shape(side, spare, matches, title)
    return found, [f"{waiting[at].name} is {found[at]}, as nothing else there has its shape" for at in waiting]


def spare_entries(side: Ports, entries: Iterable[FileEntry], matches: Matches) -> list[FileEntry]:
    """Those that the file does not give to any port, of either role."""
    taken = set(matches.values())
    others = {key for role, keys in _USUAL_KEYS.items() if role is not side.role for key in keys}
    return [
        each
        for each in entries
        if each not in taken and not each.place and each.name not in side.known and each.key not in others
    ]


def in_saved_order(side: Ports, spare: Sequence[FileEntry], matches: Matches) -> Matches:
    """`np.savez(file, x, y)` calls them arr_0 and arr_1. As in a call, they come before those that have names."""
    unnamed = {int(found[1]): each for each in spare if (found := re.fullmatch(r"arr_([0-9]{1,9})", each.key))}
    if sorted(unnamed) != [at for at in range(len(side.ports)) if at not in matches]:
        return {}
    rivals = (each for each in spare if each not in unnamed.values())
    return {} if any(fits(side.ports[at], each) for each in rivals for at in unnamed) else unnamed


def in_listed_order(side: Ports, entries: Sequence[FileEntry], matches: Matches) -> Matches:
    """Files of one tensor each, for the ports that are still open."""
    waiting = [at for at in range(len(side.ports)) if at not in matches]
    named = _by_name(side, entries)
    if len(set(named.values())) == len(entries) > 1 and named.keys().isdisjoint(matches):
        return named
    if len(entries) != len(waiting):
        wanted = listing(str(side.ports[at]) for at in waiting) or "nothing more"
        raise InputError(
            f"the model's {side.role}s need {wanted}, and were given {listing(map(str, entries))}; "
            f"give one file for each, with commas between, or say which with NAME=FILE"
        )
    ordered = dict(zip(waiting, entries, strict=True))
    numbers = [int(found[1]) for each in entries if (found := re.search(r"[-_]([0-9]{1,9})$", each.path.stem))]
    is_shuffled = sorted(numbers) == list(range(len(entries))) != numbers and len(set(map(_stem, entries))) == 1
    if is_shuffled or any(ordered.get(at) is not each for at, each in named.items()):
        raise InputError(
            f"the names of {listing(map(str, entries))} suggest another order than the model's, "
            f"{listing(side.ports[at].name for at in waiting)}; say which is which with NAME=FILE"
        )
    return ordered


def check_synonyms(side: Ports, entries: Iterable[FileEntry], matches: Matches) -> None:
    """A file may hold a tensor under two names. An output's last is its node's, which a hook may have by chance."""
    by_name = {each.name: each for each in entries}
    for at, chosen in matches.items():
        names = side.ports[at].names if side.role is PortRole.INPUT else side.ports[at].names[:-1]
        for entry in {by_name[name] for name in names if name in by_name}.difference(matches.values()):
            _check_equal(side.ports[at], chosen, entry)


def lacking(side: Ports, matches: Matches, account: str) -> InputError:
    missing = [port for at, port in enumerate(side.ports) if at not in matches]
    return InputError(
        f"the {side.role}s lack {listing(map(str, missing))}: {account}. "
        f"Give each as NAME=FILE or NAME=FILE:KEY, with commas between"
    )


def _stem(entry: FileEntry) -> str:
    return entry.path.stem.rstrip("0123456789")


def _by_name(side: Ports, entries: Sequence[FileEntry]) -> Matches:
    by_name = {each.name: each for each in entries}
    return {
        number: by_name[name]
        for number, port in enumerate(side.ports)
        for name in reversed(port.names)
        if name in by_name
    }


def _is_unclaimed(side: Ports, number: int, entry: FileEntry) -> bool:
    return entry.name not in side.known or (number < len(side.ports) and entry.name in side.ports[number].names)


def _check_leftovers(side: Ports, named: Matches, placed: Mapping[int, FileEntry]) -> None:
    for number, entry in placed.items():
        if entry in named.values() or not _is_unclaimed(side, number, entry):
            continue
        if number >= len(side.ports):
            names = listing(port.name for port in side.ports) or "none"
            raise InputError(f"{entry} is for no {side.role} of the model, whose {side.role}s are {names}")
        if number in named:
            _check_equal(side.ports[number], named[number], entry)


def _check_equal(port: ModelPort, first: FileEntry, second: FileEntry) -> None:
    if not (first.read and second.read and np.array_equal(first.read(), second.read(), equal_nan=True)):
        raise InputError(f"{port.name} is given twice, with different values: as {first} and as {second}")


def fits(port: ModelPort, entry: FileEntry) -> bool:
    with suppress(InputError):  # such as a list of labels in words
        return entry.read is None or port.fits(entry.read())
    return False


def _by_shape(side: Ports, spare: Sequence[FileEntry], settled: Matches, title: str) -> Matches:
    """A port with one candidate takes it, which may leave another with one."""
    waiting = (at for at in range(len(side.ports)) if at not in settled)
    candidates = {at: [each for each in spare if fits(side.ports[at], each)] for at in waiting}
    matches = dict(settled)
    while candidates:
        at = min(candidates, key=lambda number: len(candidates[number]))
        port, found = side.ports[at], candidates.pop(at)
        if not found:
            keys = listing(each.key for each in spare)
            raise lacking(side, matches, f"{title} holds {keys}, and neither a name nor a shape says which that is")
        if len(found) > 1:
            raise InputError(
                f"{title} does not name the {side.role} {port}, and it could be any of "
                f"{listing(each.key for each in found)}; save it under that name, or choose as in "
                f"{port.name}={found[0].path}{'' if found[0].is_lone else f':{found[0].key}'}"
            )
        matches[at] = found[0]
        candidates = {other: [each for each in rest if each is not found[0]] for other, rest in candidates.items()}
    return matches
