"""ExecuTorch's releases, and what is known of a fault in each."""

import re
from itertools import groupby
from typing import NamedTuple

from vkviz_runtime.errors import InputError

# Each line of releases, oldest first, and the one of its patches that stands for it.
PATCHES = {
    "1.0": "1.0.1",
    "1.1": "1.1.0",
    "1.2": "1.2.0",
    "1.3": "1.3.1",
    "1.4": "1.4.1",
    "1.5": "1.5.1",
    "1.6": "1.6.0",
    "1.7": "1.7.0",
}
RELEASES = tuple(PATCHES)
RUN = "1.4"  # the one on which the rules were tried

Releases = frozenset[str]

EVERY: Releases = frozenset(RELEASES)
_VERSION = re.compile(r"v?(\d+\.\d+)(\.\d+)?([-.]?(a|b|rc|dev|post)\d*)*(\+[\w.]+)?", re.ASCII | re.IGNORECASE)


class Evidence(NamedTuple):
    """A release that is in neither set is not verified."""

    affected: Releases
    unaffected: Releases = frozenset()


def between(first: str, last: str) -> Releases:
    return frozenset(RELEASES[RELEASES.index(first) : RELEASES.index(last) + 1])


def since(first: str) -> Releases:
    return between(first, RELEASES[-1])


def oldest(releases: Releases) -> str:
    return min(releases, key=RELEASES.index)


def holds(first: str, last: str = RUN, *, mended: str | None = None) -> Evidence:
    """Up to RUN, from the runtime's source. After it, from what docs/check.md names as evidence."""
    return Evidence(between(first, last), since(mended) if mended else frozenset())


def release_of(version: str) -> str:
    """Takes 1.4, 1.4.1, v1.4.1 and 1.7.0+cpu alike."""
    match = _VERSION.fullmatch(version.strip())
    if match is None or match[1] not in EVERY:
        raise InputError(
            f"vkviz has no rules for ExecuTorch {version!r}; name a release from {named(EVERY)}, as in {PATCHES[RUN]}"
        )
    return match[1]


def named(releases: Releases) -> str:
    """As in "1.0 to 1.2 and 1.7"."""
    names = []
    for is_listed, group in groupby(RELEASES, releases.__contains__):
        if is_listed:
            run = list(group)
            names += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
