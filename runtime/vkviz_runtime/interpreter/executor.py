"""The interpreter as a device."""

import math
import time
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from vkviz_runtime.errors import DeviceLostError, HangError, NodeError, RejectedError
from vkviz_runtime.interpreter.batch import Batch, Observer
from vkviz_runtime.interpreter.dispatching import interpret_dispatch
from vkviz_runtime.interpreter.errors import EndlessLoopError, StepLimitError
from vkviz_runtime.interpreter.resources import HostResource, copy
from vkviz_runtime.interpreter.running import InterpreterOptions
from vkviz_runtime.spirv.instruction import SpirvError
from vkviz_runtime.tensor import Array, Storage, Tensor
from vkviz_runtime.trace.commands import Command, Copy, Dispatch, Fill, RegionCopy, Shader
from vkviz_runtime.trace.executor import INTERPRETER, Completion, Counts, DeviceInfo
from vkviz_runtime.trace.limits import Limits
from vkviz_runtime.trace.trace import Resource, Role, Trace

_SPARE_BYTES = 256 * 2**20  # of resources that only earlier traces use
_LIMITS = Limits(shared_bytes=65536)  # a desktop GPU's, so that plans take the kernels that GPUs run


class _Watchdog(Observer):
    def __init__(self) -> None:
        self.is_interrupted = False
        self.timeout = math.inf  # for one batch, as a whole dispatch may rightly take very long here
        self._began = 0.0

    def began(self, batch: Batch) -> None:
        self._began = time.thread_time()

    def tick(self, batch: Batch) -> None:
        if self.is_interrupted:
            raise DeviceLostError("the interpreter was interrupted")
        if time.thread_time() - self._began > self.timeout:
            raise StepLimitError(f"the interpreter had not finished one batch of groups after {self.timeout:g} s")


class InterpreterExecutor:
    isolated = False

    def __init__(self, options: InterpreterOptions | None = None, timeout: float = math.inf) -> None:
        """`timeout` is for users' shaders."""
        self._options, self._timeout = options or InterpreterOptions(), timeout
        driver = f"NumPy {np.__version__}"
        self.device = DeviceInfo(-2, INTERPRETER, "SPIR-V in NumPy", "", driver, self._options.subgroup_size, _LIMITS)
        self.devices = [self.device]
        self._trace = Trace({}, ())
        self._spirv: dict[Shader, bytes] = {}
        self._resources: dict[str, HostResource] = {}
        self._watchdog = _Watchdog()
        self._created = self._bytes_uploaded = 0

    def load(self, trace: Trace, spirv: Mapping[Shader, bytes]) -> set[str]:
        held, wanted = self._resources, trace.resources
        dropped = {name for name, need in wanted.items() if name in held and not held[name].described.holds(need)}
        spare = held.keys() - wanted.keys()
        dropped |= spare if sum(held[name].bytes.size for name in spare) > _SPARE_BYTES else set()
        made = {name: HostResource(need) for name, need in wanted.items() if name in dropped or name not in held}
        self.release(dropped)
        held.update(made)
        self._spirv.update(spirv)
        self._trace, self._created = trace, self._created + len(made)
        return dropped

    def release(self, resources: Collection[str]) -> None:
        for name in resources:
            self._resources.pop(name, None)

    def write(self, contents: Mapping[str, Array], offset: int = 0) -> None:
        for name, content in contents.items():
            self._resources[name].write(content, offset)
            self._bytes_uploaded += content.nbytes

    def run(self, start: int, stop: int, timed: bool = False) -> Completion:
        milliseconds = []
        for command in self._trace.commands[start:stop]:
            began = time.perf_counter()
            with np.errstate(all="ignore"):
                self._carry_out(command)
            milliseconds.append(1000 * (time.perf_counter() - began))
        alarms = {}
        for name, resource in self._trace.resources.items():
            if resource.role is Role.ALARM and (alarm := self._resources[name].region(resource))[0]:
                alarms[name] = int(alarm[1])
                alarm.fill(0)
        return Completion(alarms, milliseconds if timed else [])

    def read(self, regions: Mapping[str, Resource], offset: int = 0) -> dict[str, Array]:
        return {name: self._resources[name].region(region, offset).copy() for name, region in regions.items()}

    def read_tensors(self, held: Mapping[str, Sequence[Tensor]], offset: int = 0) -> dict[str, Array]:
        raw = self.read({name: Resource.holding(tensors[0]) for name, tensors in held.items()}, offset)
        return {each.name: each.unpacked(raw[name]) for name, tensors in held.items() for each in tensors}

    def counts(self) -> Counts:
        held, created = self._resources, self._created
        nbytes = sum(each.bytes.size for each in held.values())
        return Counts(len(held), created, created, len(self._spirv), self._bytes_uploaded, 0, nbytes)

    def interrupt(self) -> None:
        self._watchdog.is_interrupted = True

    def close(self) -> None:
        self._resources.clear()

    def _carry_out(self, command: Command) -> None:
        held, stated = self._resources, self._trace.resources
        match command:
            case Dispatch():
                self._dispatch(command)
            case Copy(source=source, target=target) | RegionCopy(source=source, target=target):
                images = (stated[name] for name in (source, target) if stated[name].storage is not Storage.BUFFER)
                copy(command, held[source], held[target], next(images, None))
            case Fill():
                held[command.target].fill(command, stated[command.target])

    def _dispatch(self, dispatch: Dispatch) -> None:
        shader, options = dispatch.shader, self._options
        options = options._replace(subgroup_size=dispatch.arguments.subgroup_size or options.subgroup_size)
        self._watchdog.timeout = self._timeout if dispatch.is_users else math.inf
        try:
            interpret_dispatch(dispatch, shader.spirv or self._spirv[shader], self._resources, options, self._watchdog)
        except EndlessLoopError as error:
            raise HangError(str(error)) from error
        except RejectedError as error:
            raise error.at(dispatch.node, dispatch.op) from error
        except SpirvError as error:
            raise NodeError(dispatch.node, dispatch.op, f"cannot run {shader.name}: {error}") from error
