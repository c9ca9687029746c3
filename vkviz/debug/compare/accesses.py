"""What a user's shader reads and writes, measured: holes, overlaps, strays and dirty padding."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from vkviz.debug.compare import patterns
from vkviz.debug.compare.explaining import count_of, first_of, spelled
from vkviz.debug.compare.patterns import Groups, Pattern
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.group_writers import Writers, writers_of
from vkviz.debug.shader_bench import LOUD, QUIET, Guarded, ShaderBench, bits
from vkviz.wording import sizes
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import LARGEST_HALF


def access_findings(bench: ShaderBench) -> list[Finding]:
    loud, quiet, again, writers = bench.run(LOUD), bench.run(QUIET), bench.run(QUIET), writers_of(bench)
    findings: list[Finding] = []
    for result in bench.results:
        name = result.tensor.name
        findings += _Result(bench, result, loud[name], quiet[name], again[name], writers[name]).findings()
    if all(each.kind not in (Kind.RACE, Kind.UNSTABLE) for each in findings):
        findings += _stray_reads(bench, quiet)
    return sorted(findings, key=lambda each: each.severity is Severity.WARNING)


def _finding(bench: ShaderBench, kind: Kind, message: str, advice: str, **place: object) -> Finding:
    dispatch = bench.dispatch
    values = ", ".join(
        f"{name} = {value}"
        for name, value in {**dispatch.constants, **dispatch.parameters}.items()
        if "." not in name and not name.endswith("_layout")
    )
    grid = (
        f" It ran as {sizes(dispatch.groups)} groups of {sizes(dispatch.local_size)}{', with ' * bool(values)}{values}."
    )
    return Finding(kind, Severity.ERROR, dispatch.node, dispatch.op, message + grid, advice, **place)  # type: ignore[arg-type]


class _Result:
    """One result after runs on two fillings, and after a second run on one of them."""

    def __init__(
        self, bench: ShaderBench, copy: Guarded, loud: Array, quiet: Array, again: Array, writers: Writers
    ) -> None:
        self._bench, self._copy, self._writers, self._raw = bench, copy, writers, quiet
        self._shader, self._name = bench.dispatch.shader.name, copy.tensor.name
        self._written = (bits(loud) != bits(copy.at_start(LOUD))) | (bits(quiet) != bits(copy.at_start(QUIET)))
        self._varies = copy.elements(bits(quiet) != bits(again))
        self._follows_filling = copy.elements((bits(loud) != bits(quiet)) & self._written)
        self._groups = Groups(copy.elements(writers.groups), bench.dispatch.groups)

    def findings(self) -> Iterator[Finding]:
        copy = self._copy
        if (shared := copy.elements(self._writers.others) >= 0).any():
            yield self._race(shared)
        if (strays := copy.beyond(self._written)).any():
            yield self._stray_writes(strays)
        if (holes := ~copy.elements(self._written)).any():
            message = f"{self._shader} never writes {count_of(holes)} of {self._name}."
            yield self._about(holes, Kind.UNWRITTEN, message, "compare the bounds test and the tiles with the grid.")
        if self._varies.any() and not shared.any():
            message = (
                f"Two runs of {self._shader} on the same inputs differ in {count_of(self._varies)} of {self._name}."
            )
            advice = "look for a missing barrier(), or for memory that is read before it is written."
            yield self._about(self._varies, Kind.UNSTABLE, message, advice)
        elif self._follows_filling.any() and not shared.any():
            message = f"In {count_of(self._follows_filling)}, {self._name} depends on what its memory held before."
            yield self._about(self._follows_filling, Kind.UNSTABLE, message, "write each result before reading it.")
        if copy.tensor.layout.is_texture:
            yield from self._dirty_padding()

    def _about(self, chosen: Array, kind: Kind, message: str, advice: str) -> Finding:
        clue = next(patterns.places(chosen, self._copy.tensor.layout, [self._groups]), None)
        at = first_of(chosen)
        message += f"{f' {clue.text}' if clue and clue.text else ''} The first is {list(at)}."
        return _finding(
            self._bench, kind, message, advice, tensor=self._name, element=at, pattern=clue and clue.pattern
        )

    def _race(self, shared: Array) -> Finding:
        at = first_of(shared)
        # Of two writers, the bits in which their ids differ are known, but not which id has which.
        low, high = self._groups.numbers[at], self._copy.elements(self._writers.others)[at]
        span = f"{self._groups.name(low)} and {self._groups.name(min(high, math.prod(self._groups.counts) - 1))}"
        message = (
            f"Several work groups of {self._shader} write the same place, in {count_of(shared)} of {self._name}. "
            f"The writers of the first lie between groups {span}, and whichever comes last wins."
        )
        return self._about(shared, Kind.RACE, message, "give each element to one invocation.")

    def _stray_writes(self, strays: Array) -> Finding:
        tensor, at = self._copy.tensor, first_of(strays)
        if tensor.layout.is_texture:
            extents = sizes(tensor.layout.extents(tensor.shape))
            what = f"{int(strays.any(-1).sum()):,} or more texels outside the {extents} of {self._name}"
            first = f"texel {at[2::-1]}"
        else:
            what, first = f"{int(strays.sum()):,} past the {tensor.numel:,} elements of {self._name}", f"index {at[0]}"
        group = self._groups.name(max(self._writers.groups[at], 0))
        message = f"{self._shader} writes {what}. The first is {first}, by work group {group}."
        advice = "compare the bounds test with the tensor's size at this shape."
        return _finding(self._bench, Kind.OUT_OF_BOUNDS, message, advice, tensor=self._name, pattern=Pattern.EDGE)

    def _dirty_padding(self) -> Iterator[Finding]:
        copy, tensor, dispatch = self._copy, self._copy.tensor, self._bench.dispatch
        is_padding = ~tensor.layout.pack(np.ones(tensor.shape, bool))
        dirty = is_padding & copy.used(self._written) & (copy.used(self._raw) != 0)
        if dirty.any():
            at, lanes = first_of(dirty), patterns.spelled_lanes(np.flatnonzero(dirty.any((0, 1, 2))), ("", ""))
            message = (
                f"{self._shader} leaves non-zero padding in {lanes} of {int(dirty.any(-1).sum()):,} texels of "
                f"{self._name}, such as {spelled(copy.used(self._raw)[at])} in texel {at[2::-1]}. "
                "A shader that sums or compares whole texels would take it for data."
            )
            place = self._name, None, Pattern.DIRTY_PADDING
            advice = "store zeros in the lanes past the packed dim's end."
            yield Finding(Kind.WRONG_VALUES, Severity.WARNING, dispatch.node, dispatch.op, message, advice, *place)


def _stray_reads(bench: ShaderBench, plain: Mapping[str, Array]) -> Iterator[Finding]:
    """A result that changes with what lies beyond an input has read it. A maximum ignores a NaN, so two are tried."""
    for source in {each.tensor.name: each.tensor for each in bench.inputs}.values():
        for margin in (np.nan, LARGEST_HALF) if source.stored.is_float else (1,):
            raw = bench.run(margins={source.name: margin})
            changes = (
                (each, each.elements(bits(raw[each.tensor.name]) != bits(plain[each.tensor.name])))
                for each in bench.results
            )
            if found := next(((each, changed) for each, changed in changes if changed.any()), None):
                result, changed = found[0].tensor.name, found[1]
                is_texture = source.layout.is_texture
                size = (
                    f"{sizes(source.layout.extents(source.shape))} texels"
                    if is_texture
                    else f"{source.numel:,} elements"
                )
                message = (
                    f"{bench.dispatch.shader.name} reads outside the {size} of {source.name}: what lies beyond "
                    f"changes {count_of(changed)} of {result}, the first being {list(first_of(changed))}."
                )
                place = {"tensor": result, "element": first_of(changed), "pattern": Pattern.EDGE}
                yield _finding(bench, Kind.OUT_OF_BOUNDS, message, "test the bounds before each load.", **place)
                break
