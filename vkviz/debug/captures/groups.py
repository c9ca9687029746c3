"""Run some of a captured dispatch's work groups on the program's own memory, where bindings may alias each other."""

import dataclasses

import numpy as np

from vkviz.debug.captures.replaying import Patch
from vkviz.debug.captures.run import CaptureRun
from vkviz.debug.captures.spans import bound_span, overlap
from vkviz.debug.group_writers import ownership_by_group, writers_of
from vkviz.debug.shader_bench import GroupRanges, direct_dispatch
from vkviz_runtime.kernel.ownership import Ownership
from vkviz_runtime.spirv.lines import spirv_with_lines
from vkviz_runtime.spirv.module import module_of
from vkviz_runtime.spirv.queries import with_answers
from vkviz_runtime.tensor import Array, Tensor


class GroupBench:
    """For the first result that it really writes."""

    def __init__(self, run: CaptureRun, index: int) -> None:
        self._run, self._index, self.dispatch = run, index, direct_dispatch(run.replay, index)
        trace, footprints = run.program.raw, run.footprints(index)
        self.value = next((name for name, each in footprints.items() if each.hull.size), next(iter(footprints)))
        self._place, self._span = list(footprints).index(self.value), footprints[self.value].span
        self._view, self._part = run.program.view_of(self.value), run.program.part(self.value)
        read = (bound_span(trace, each) for each in self.dispatch.accesses if each.reads)
        self._is_in_place = any(overlap(each, self._span) for each in read)
        (self._before,) = run.replay.peek(index, [self._span])
        self._after = run.replay.results_with(index, [])[self._place]
        self._start = self._before if self._is_in_place else ~self._after  # so that whatever is written shows
        shader = self.dispatch.shader  # a part of the grid may not show in gl_NumWorkGroups
        if (module := module_of(spirv_with_lines(shader))).built_in("NumWorkgroups") is not None:
            shader = shader._replace(spirv=with_answers(module, {}, self.dispatch.groups, shader.entry_point))
        self._shader = shader

    def after(self, groups: GroupRanges | None) -> tuple[Array, Array]:
        """The result as it is viewed, and which of its elements these groups have written."""
        content = self._content(groups)
        is_written = content != self._start
        shown = content if self._is_in_place else np.where(is_written, content, self._before)
        return self._view.array(shown, self._part), self._view.by_element(is_written, self._part)

    def written_by(self, groups: GroupRanges | None) -> dict[str, Array]:
        """For each byte."""
        return {self.value: self._content(groups) != self._start}

    def ownership(self, tensor: Tensor) -> Ownership:
        groups = self._view.by_element(writers_of(self)[self.value], self._part)
        if self._is_in_place and (groups < 0).any():  # an element may have been written with what it held
            self._start = ~self._before
            groups = np.where(groups < 0, self._view.by_element(writers_of(self)[self.value], self._part), groups)
            self._start = self._before
        return ownership_by_group(tensor, self.dispatch, groups)

    def _content(self, groups: GroupRanges | None) -> Array:
        ranges = own = self.dispatch.group_ranges
        if groups is not None:
            base = own[0][0] if own else (0, 0, 0)
            ranges = tuple(((x + base[0], y + base[1], z + base[2]), counts) for (x, y, z), counts in groups)
        part = dataclasses.replace(self.dispatch, shader=self._shader, group_ranges=ranges)
        return self._run.replay.results_with(self._index, [Patch(self._span, self._start)], instead=part)[self._place]
