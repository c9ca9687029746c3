"""The Run of a capture's dump: its own tensors, with nothing replayed."""

from collections.abc import Sequence

import numpy as np

from vkviz.debug.captures.program import Program
from vkviz.debug.captures.replaying import as_bytes
from vkviz.debug.captures.viewed_run import ViewedRun
from vkviz.formats.capture_dumps import DumpedCapture
from vkviz_runtime.runner.run import Recording
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.trace.commands import HostWrite


class DumpRun(ViewedRun):
    is_recorded = True

    def __init__(self, program: Program, dump: DumpedCapture, recording: Recording) -> None:
        self.program, self._dump, self._recording = program, dump, recording
        self.device, self.title = recording.device, recording.title

    def holds(self, name: str) -> bool:
        return self._recording.holds(name)

    def contents(self, names: Sequence[str]) -> dict[str, Array]:
        return {name: self._content(name) for name in names}

    def _content(self, name: str) -> Array:
        """What lay outside the view that it was saved in reads as zeros."""
        trace, part = self.program.raw, self.program.part(name)
        index = trace.values[name].ready - 1
        if index >= 0 and isinstance(command := trace.commands[index], HostWrite) and name in trace.writes[index]:
            return as_bytes(command.read())
        array = self._recording.read([name])[name]
        return self._dump.views[name].placed(array, np.zeros(part.nbytes, np.uint8), part)

    def health_of(self, name: str) -> Health | None:
        is_as_saved = self.program.view_of(name) == self._dump.views.get(name)
        return self._dump.health.get(name) if is_as_saved else None
