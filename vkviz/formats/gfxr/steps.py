"""From a command to a step: it is checked, and its accesses get their addresses."""

from collections.abc import Sequence

from vkviz.formats.gfxr.capture import GapKind
from vkviz.formats.gfxr.objects import Objects
from vkviz.formats.gfxr.timeline import Lack, Step, Use
from vkviz_runtime.errors import RejectedError
from vkviz_runtime.tensor import Storage
from vkviz_runtime.trace.commands import Binding, Command, Dispatch, Fill, RegionCopy, Rows, Skipped
from vkviz_runtime.trace.trace import Resource
from vkviz_runtime.trace.validation import Validator


class StepMaker:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._validator = Validator(objects.resources)

    def step(self, command: Command, handles: Sequence[int]) -> Step:
        """`handles` has the object behind each access. A command that no device may be given is skipped."""
        try:
            self._validator.check(command)
        except RejectedError as error:
            lack = Lack(GapKind.UNSUPPORTED, f"{command.op}: {error}")
            whole = [self._within_resource(each) for each in command.accesses]
            return self.skipped(command.op, lack, whole, handles)
        return Step(command, self._uses(command, handles))

    def skipped(self, op: str, lack: Lack, accesses: Sequence[Binding], handles: Sequence[int]) -> Step:
        plain = (Binding(each.resource, each.access, offset=each.offset, size=each.size) for each in accesses)
        command = Skipped(lack.reason, tuple(plain), op=op)
        return Step(command, self._uses(command, handles), lack)

    def _within_resource(self, access: Binding) -> Binding:
        nbytes = self._objects.resources[access.resource].nbytes
        if access.size is None or 0 <= access.offset < access.offset + access.size <= nbytes:
            return access
        return Binding(access.resource, access.access)

    def _uses(self, command: Command, handles: Sequence[int]) -> tuple[Use, ...]:
        uses = []
        for each, handle in zip(command.accesses, handles, strict=True):
            resource = self._objects.resources[each.resource]
            start = self._objects.addresses[each.resource] + each.offset
            stop = start + (resource.nbytes if each.size is None else each.size)
            is_exact, is_image = _writes_all(command, resource), resource.storage is not Storage.BUFFER
            uses.append(Use(start, stop, each.reads, each.writes, is_exact, handle, each.resource, is_image))
        return tuple(uses)


def _writes_all(command: Command, target: Resource) -> bool:
    match command:
        case Dispatch() | Skipped():
            return False
        case RegionCopy(target_at=Rows() as rows, extents=(width, height, depth)):
            return rows.size(command.extents) == width * height * depth * rows.texel_bytes
        case RegionCopy():
            return command.extents == target.extents
        case Fill():
            return command.layers is None
    return True
