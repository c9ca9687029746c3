"""The calls of a model in a capture. Each is linked when it is first asked for."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from vkviz.executorch.export import Export
from vkviz.executorch.linking.call_linking import CallLinker
from vkviz.executorch.linking.calls import Call
from vkviz.executorch.linking.finding import Finder, Found
from vkviz.executorch.linking.stages import Delegate, Stage, Task, delegates_of
from vkviz.executorch.linking.work import ReadRaw, Work, work_in
from vkviz.formats.gfxr.capture import Capture
from vkviz.wording import counted, listing
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph
from vkviz_runtime.plan.inference import has_control
from vkviz_runtime.tensor import Array


class Linker:
    """Refuses a capture that holds no call of the model."""

    def __init__(
        self, capture: Capture, graph: Graph, read: ReadRaw, given: Sequence[Mapping[str, Array]] = ()
    ) -> None:
        """`given` are the inputs of each call, or one set for all. A capture lacks those that only the CPU read."""
        self.capture, self.graph, self.read = capture, graph, read
        self.title = capture.path.name if capture.path else "the capture"
        self._export, self._work = _export_of(graph), work_in(capture)
        delegates, self._found = self._find()
        self._linker = CallLinker(capture, self._export, self._work, delegates, read)
        self.memory = self._linker.memory
        if len(given) not in (0, 1, len(self)):
            raise InputError(f"{self.title} holds {counted(len(self), 'call')}; give inputs for each, or once for all")
        self._given = given or [{}]
        self._calls: dict[int, Call] = {}

    def __len__(self) -> int:
        return len(self._found)

    def call(self, number: int) -> Call:
        """Counted from 0."""
        if number not in self._calls:
            call = self._linker.link(self._found[number], self._given[number % len(self._given)])
            if 2 * len(call.other_weights) > len(call.has_weights):
                raise InputError(
                    f"{self.title} is of a model like {self._export.path.name}, but with other weights at "
                    f"{listing(call.other_weights)}; name the file that the program ran"
                )
            self._calls[number] = call
        return self._calls[number]

    @cached_property
    def unmatched(self) -> list[Work]:
        """Work on the objects that the calls write, and yet outside them: a call that is cut off, for one."""
        own = {held.object for found in self._found for at in found.work for held in self._work[at].writes}
        later = (each for each in self._outside if each.command > self._work[self._found[0].work.start].command)
        return [each for each in later if any(held.object in own for held in each.writes)]

    @cached_property
    def has_other_calls(self) -> bool:
        """Of another method or model. Work at load leaves nothing for the host, as each of those does."""
        return any(each.is_for_host and not each.is_upload for each in self._outside)

    @cached_property
    def _outside(self) -> list[Work]:
        inside = {position for each in self._found for position in each.work}
        return [each for position, each in enumerate(self._work) if position not in inside]

    def _find(self) -> tuple[list[Delegate], list[Found]]:
        furthest = []
        for has_half in (True, False):
            if not (delegates := delegates_of(self._export, has_half=has_half)):
                name = self._export.path.name
                raise InputError(f"{name} has no sound Vulkan delegate to link to; `vkviz check {name}` says more")
            finder = Finder(delegates, self._work)
            if found := finder.calls():
                return delegates, found
            furthest.append(finder.furthest)
        raise self._no_call(*max(furthest, key=lambda each: each[0]))

    def _no_call(self, fitting: int, stage: Stage) -> InputError:
        what = {Task.UPLOAD: "the upload of ", Task.DOWNLOAD: "the download of "}.get(stage.task, "") + stage.name
        reason = f"its dispatches follow the model only up to {what}" if fitting else f"no dispatch is {what}"
        others = [each for each in self.graph.methods if each != self.graph.method]
        hint = f", or --method {' or '.join(others)}" if others else ""
        return InputError(
            f"{self.title} holds no call of {self._export.path.name}: {reason}. Name the file that the program "
            f"ran{hint}. If it failed before the end of a call, `vkviz probe` finds the node"
        )


def _export_of(graph: Graph) -> Export:
    name = graph.path.name if graph.path else "this graph"
    if has_control(graph):
        raise InputError(f"cannot link a capture to {name}: it has branches or loops")
    if (export := Export.of(graph)) is None:
        raise InputError(f"{name} is not a .pte as it was exported, and only that tells what ExecuTorch dispatches")
    return export
