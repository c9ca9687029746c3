"""What a user's shader leaves in its results on the device: holes, values that vary, and dirty padding."""

from collections.abc import Iterator

import numpy as np

from vkviz.debug.compare import patterns
from vkviz.debug.compare.explaining import count_of, first_of, spelled
from vkviz.debug.compare.patterns import Groups, Pattern
from vkviz.debug.findings import Finding, Kind, Severity
from vkviz.debug.group_writers import writers_of
from vkviz.debug.sanitiser.notes import ran_as
from vkviz.debug.shader_bench import LOUD, QUIET, PrivateCopy, ShaderBench, bits
from vkviz_runtime.tensor import Array


def access_findings(bench: ShaderBench) -> list[Finding]:
    loud, quiet, again = bench.run(LOUD), bench.run(QUIET), bench.run(QUIET)
    findings: list[Finding] = []
    for result in bench.results:
        name = result.tensor.name
        findings += _Result(bench, result, loud[name], quiet[name], again[name]).findings()
    return sorted(findings, key=lambda each: each.severity is Severity.WARNING)


class _Result:
    """One result after runs on two fillings, and after a second run on one of them."""

    def __init__(self, bench: ShaderBench, copy: PrivateCopy, loud: Array, quiet: Array, again: Array) -> None:
        self._bench, self._copy, self._raw = bench, copy, quiet
        self._shader, self._name = bench.dispatch.shader.name, copy.tensor.name
        self._written = (bits(loud) != bits(copy.at_start(LOUD))) | (bits(quiet) != bits(copy.at_start(QUIET)))
        self._varies = copy.elements(bits(quiet) != bits(again))
        self._follows_filling = copy.elements((bits(loud) != bits(quiet)) & self._written)

    def findings(self) -> Iterator[Finding]:
        copy = self._copy
        if (holes := ~copy.elements(self._written)).any():
            message = f"{self._shader} never writes {count_of(holes)} of {self._name}."
            yield self._about(holes, Kind.UNWRITTEN, message, "compare the bounds test and the tiles with the grid.")
        if self._varies.any():
            message = (
                f"Two runs of {self._shader} on the same inputs differ in {count_of(self._varies)} of {self._name}."
            )
            advice = "look for a missing barrier(), or for memory that is read before it is written."
            yield self._about(self._varies, Kind.UNSTABLE, message, advice)
        elif self._follows_filling.any():
            message = f"In {count_of(self._follows_filling)}, {self._name} depends on what its memory held before."
            yield self._about(self._follows_filling, Kind.UNSTABLE, message, "write each result before reading it.")
        if copy.tensor.layout.is_texture:
            yield from self._dirty_padding()

    def _about(self, chosen: Array, kind: Kind, message: str, advice: str) -> Finding:
        dispatch, at = self._bench.dispatch, first_of(chosen)
        groups = Groups(self._copy.elements(writers_of(self._bench)[self._name]), dispatch.groups)
        clue = next(patterns.places(chosen, self._copy.tensor.layout, [groups]), None)
        message += f"{f' {clue.text}' if clue and clue.text else ''} The first is {list(at)}. {ran_as(dispatch)}"
        place = self._name, at, clue and clue.pattern
        return Finding(kind, Severity.ERROR, dispatch.node, dispatch.op, message, advice, *place)

    def _dirty_padding(self) -> Iterator[Finding]:
        tensor, dispatch = self._copy.tensor, self._bench.dispatch
        is_padding = ~tensor.layout.pack(np.ones(tensor.shape, bool))
        dirty = is_padding & self._written & (self._raw != 0)
        if dirty.any():
            at, lanes = first_of(dirty), patterns.spelled_lanes(np.flatnonzero(dirty.any((0, 1, 2))), ("", ""))
            message = (
                f"{self._shader} leaves non-zero padding in {lanes} of {int(dirty.any(-1).sum()):,} texels of "
                f"{self._name}, such as {spelled(self._raw[at])} in texel {at[2::-1]}. "
                "A shader that sums or compares whole texels would take it for data."
            )
            place = self._name, None, Pattern.DIRTY_PADDING
            advice = "store zeros in the lanes past the packed dim's end."
            yield Finding(Kind.WRONG_VALUES, Severity.WARNING, dispatch.node, dispatch.op, message, advice, *place)
