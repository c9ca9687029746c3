"""A Run is a set of named tensors and where they came from. Any can be set against a session's own."""

import dataclasses
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from vkviz.debug.compare.matching import Matching, match
from vkviz.debug.compare.rounding import BFLOAT16, FLOAT16, FLOAT32
from vkviz.debug.compare.witness import Witness
from vkviz.debug.session import Session
from vkviz.debug.shaders.attaching import with_shaders
from vkviz.debug.tensor_source import TensorSource
from vkviz.debug.tensor_source.spelling import parts_of
from vkviz_runtime.errors import InputError, NodeError
from vkviz_runtime.graph import Weight
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.plan.plan import Plan, Precision
from vkviz_runtime.runner import DeviceRunner
from vkviz_runtime.tensor import Array, Packing, Storage

REFERENCE = "reference"
_OVERRIDES = {"precision": Precision, "storage": Storage, "packing": Packing}


class Run(Protocol):
    title: str

    def tensor(self, session: Session, name: str) -> Array | None:
        """Its counterpart of one of the session's tensors, if it has one."""

    def witness(self, session: Session) -> Witness | None:
        """All of them, to be judged. None for the reference, which is the judge."""

    def close(self) -> None:
        """Let go of a device. The next use takes it again."""


def open_run(against: str | PathLike[str] | None) -> Run:
    """A file of tensors, `reference`, or choices with commas between: `fp16`, `texture3d,channels`, `device=1`."""
    text = REFERENCE if against is None else str(against)
    if isinstance(against, PathLike) or (text != REFERENCE and Path(text).expanduser().is_file()):
        return StoredRun(text)
    choices = {}
    for word in (each.strip() for each in text.split(",")):
        name = next((name for name, options in _OVERRIDES.items() if word.lower() in list(options)), None)
        if name or word == REFERENCE or word.startswith("device="):
            choices[name or "device"] = word.removeprefix("device=")
        elif _names_files(text):
            return StoredRun(text)
        else:
            raise InputError(
                f"there is no file named {text}, nor is it reference, fp32, fp16, a storage, a packing or device=NAME"
            )
    return LiveRun(**choices)


def _names_files(text: str) -> bool:
    try:
        return bool(parts_of(text))
    except InputError:
        return False


class StoredRun:
    """A dump, or any files of tensors, spelled as for `--expect`."""

    def __init__(self, files: str | PathLike[str]) -> None:
        self._source = TensorSource(files)
        self.title = self._source.title
        self._matched: tuple[Plan, Mapping[str, Array], Mapping[str, Array], Matching] | None = None

    def lend_inputs(self, session: Session) -> bool:
        """Make the file's inputs the session's, unless that was given its own. Returns whether the file has them."""
        if not self._source.holds_inputs(session.graph):
            return False
        arrays = self._source.inputs(session.graph, session.shapes).arrays
        unlike = [name for name, own in session.inputs.items() if not _is_rounded_copy(arrays[name], own)]
        if unlike and session.has_given_inputs:
            raise InputError(f"{self.title} was made from another {unlike[0]}; give no inputs, and its own are used")
        if unlike:
            session.set_inputs(arrays)
        return True

    def tensor(self, session: Session, name: str) -> Array | None:
        arrays, keys = self._arrays(session), self.matching(session).keys
        return self._numbers(arrays, keys[name]) if name in keys else None

    def witness(self, session: Session) -> Witness:
        arrays, (keys, doubtful, _) = self._arrays(session), self.matching(session)
        if not doubtful and all(name not in session.graph.producers | session.graph.output_values for name in keys):
            raise InputError(f"no tensor in {self.title} has the name, or the shape, of a result of this model")
        tensors = LazyArrays({name: partial(self._numbers, arrays, key) for name, key in keys.items()})
        return Witness(self.title, session.graph, session.plan, tensors, follows_plan=False)

    def matching(self, session: Session) -> Matching:
        if not self._matched or self._matched[0] is not session.plan or self._matched[1] is not session.runner.inputs:
            arrays = self._source.tensors(session.graph, session.plan)
            with closing(LiveRun()) as truth:
                matching = match(session.graph, arrays, partial(truth.tensor, session))
            self._matched = session.plan, session.runner.inputs, arrays, matching
        return self._matched[3]

    def close(self) -> None:
        """It holds no device."""

    def _arrays(self, session: Session) -> Mapping[str, Array]:
        self.matching(session)
        assert self._matched
        return self._matched[2]

    def _numbers(self, arrays: Mapping[str, Array], key: str) -> Array:
        if (array := arrays[key]).dtype.kind not in "biuf":
            raise InputError(f"{key} in {self.title} does not hold numbers")
        return array


def _is_rounded_copy(held: Array, own: Array) -> bool:
    """A file may have an input as its run did: in float16 or in bfloat16."""
    if held.shape != own.shape or own.dtype.kind != "f":
        return np.array_equal(held, own)
    wide = np.asarray(held, np.float64)
    narrowest = next((each for each in (BFLOAT16, FLOAT16) if each.holds(wide).all()), FLOAT32)
    a, b = (np.asarray(each, np.float64).clip(-narrowest.largest, narrowest.largest) for each in (held, own))
    least_step = FLOAT32.smallest_normal if narrowest is FLOAT32 else FLOAT16.spacing(np.zeros(()))
    return bool(np.allclose(a, b, narrowest.storing, least_step, equal_nan=True))


class LiveRun:
    """The same call in a second session: on the reference, or with other choices of Session's keywords."""

    def __init__(self, **choices: str) -> None:
        self._choices = choices or {"device": REFERENCE}
        self.title = ", ".join(self._choices.values())
        self._twin: Session | None = None
        self._follows: tuple[Mapping[str, Array], object] | None = None

    def tensor(self, session: Session, name: str) -> Array | None:
        twin = self.following(session)
        if name not in twin.plan.inference.specs:
            return None
        if (node := twin.graph.producers.get(name)) and not twin.is_written(name):
            twin.run_to(node.name)
        return twin.tensor(name)

    def witness(self, session: Session) -> Witness | None:
        if self.title == REFERENCE:
            return None
        twin = self.following(session)
        with suppress(NodeError):  # what came before it can still be judged
            twin.seek(len(twin.plan.dispatches))
        return Witness.of(twin, f"the run {'on' if 'device' in self._choices else 'with'} {self.title}")

    def close(self) -> None:
        if self._twin:
            self._twin.close()
        self._twin = self._follows = None

    def following(self, session: Session) -> Session:
        """The second session, at the same call."""
        inputs, call = session.inputs, (session.graph, session.calls_begun, session.options[:3])
        if self._twin is None or self._follows is None or self._follows[1] != call:
            self.close()
            self._twin = self._open_twin(session)
        if self._follows is None or self._follows[0] is not inputs:
            self._twin.set_inputs(inputs)
        self._follows = inputs, call
        return self._twin

    def _open_twin(self, session: Session) -> Session:
        graph, runner = session.graph, session.runner
        states = tuple(each._replace(initial=Weight.of(session.tensor(each.name))) for each in graph.states)
        if self._choices.keys() != {"device"} or self.title == REFERENCE:  # a user's shader fits one storage and type
            graph = with_shaders(graph, {node.name: None for node in graph.nodes if node.kind != "custom"})
        settings: dict[str, Any] = dict(zip(_OVERRIDES, session.options, strict=False))
        settings["device"] = session.device.number if isinstance(runner, DeviceRunner) else None
        settings["isolated"] = isinstance(runner, DeviceRunner) and runner.isolated
        settings.update(self._choices)
        return Session(dataclasses.replace(graph, states=states), **settings)
