"""A Run is a set of named tensors and where they came from. Any can be set against a session's own."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from vkviz.debug.session import Session
from vkviz.formats.tensor_files import read_tensors
from vkviz_runtime.graph import Array, Weight
from vkviz_runtime.runner import DeviceRunner


class Run(Protocol):
    title: str

    def tensor(self, session: Session, name: str) -> Array | None:
        """Its counterpart of one of the session's tensors, if it has one."""

    def close(self) -> None:
        """Let go of a device. The next `tensor` takes it again."""


class StoredRun:
    def __init__(self, path: Path) -> None:
        self.title = path.name
        self._arrays = read_tensors(path).arrays

    def tensor(self, session: Session, name: str) -> Array | None:
        graph = session.graph
        others = [port.name for port in graph.outputs if port.value == name]
        others += [alias for alias, value in graph.aliases.items() if value == name]
        return next((self._arrays[key] for key in (name, *others) if key in self._arrays), None)

    def close(self) -> None:
        """It holds no device."""


class LiveRun:
    """The same call in a second session: on the reference, or at another precision."""

    def __init__(self, precision: str | None = None) -> None:
        self.title = precision or "reference"
        self._precision = precision
        self._twin: Session | None = None
        self._follows: tuple[Mapping[str, Array], int] | None = None

    def tensor(self, session: Session, name: str) -> Array | None:
        twin = self._following(session)
        if name not in twin.plan.inference.specs:
            return None
        if (node := twin.graph.producers.get(name)) and not twin.is_written(name):
            twin.run_to(node.name)
        return twin.tensor(name)

    def close(self) -> None:
        if self._twin:
            self._twin.close()
        self._twin = self._follows = None

    def _following(self, session: Session) -> Session:
        inputs = session.runner.inputs
        if self._twin is None or self._follows is None or self._follows[1] != session.calls_begun:
            self.close()
            self._twin = self._open_twin(session)
        if self._follows is None or self._follows[0] is not inputs:
            self._twin.set_inputs(inputs)
        self._follows = inputs, session.calls_begun
        return self._twin

    def _open_twin(self, session: Session) -> Session:
        states = tuple(each._replace(initial=Weight.of(session.tensor(each.name))) for each in session.graph.states)
        graph = dataclasses.replace(session.graph, states=states)
        if self._precision is None or not isinstance(session.runner, DeviceRunner):
            return Session(graph, device="reference")
        _, storage, packing, *_ = session.options
        device, isolated = session.device.number, session.runner.isolated
        return Session(
            graph, device=device, precision=self._precision, storage=storage, packing=packing, isolated=isolated
        )
