"""How invocations share memory: log their accesses and barriers, and report races and barriers that some miss."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vkviz.debug.findings import Kind, Site
from vkviz.debug.sanitiser.notes import Lane, Notes, Spot, first_lane, spelled_number, who
from vkviz.debug.sanitiser.ordering import Ordering, Reach
from vkviz.debug.sanitiser.races import Deed, Race, Side, Touch, first_race
from vkviz.debug.sanitiser.specimen import Specimen
from vkviz.wording import counted
from vkviz_runtime.interpreter.batch import EVERY, Batch, Strand
from vkviz_runtime.interpreter.events import SUBGROUP, WORKGROUP, AccessKind, BarrierScopes, MemoryAccess
from vkviz_runtime.interpreter.memory import Memory
from vkviz_runtime.spirv.values import Lanes, Scalar, cast, plain
from vkviz_runtime.tensor import Array, Storage

_SHARED, _BUFFERS, _IMAGES = "WorkgroupMemory", "UniformMemory", "ImageMemory"
_MEMORY_BITS = {_BUFFERS: 0x40, _SHARED: 0x100, _IMAGES: 0x800}
_FENCES = {_BUFFERS: "memoryBarrierBuffer()", _SHARED: "memoryBarrierShared()", _IMAGES: "memoryBarrierImage()"}
_RELEASING = 0x4 | 0x8 | 0x10  # Release, AcquireRelease and SequentiallyConsistent
_REACHES = {WORKGROUP: Reach.GROUP, SUBGROUP: Reach.SUBGROUP, 4: Reach.INVOCATION}  # the other scopes are wider
_RECHECKING = ("CompareExchange", "Min", "Max", "MinEXT", "MaxEXT", "And", "Or")
_MOST_BETWEEN_BARRIERS = 2**24  # accesses to one shared variable; beyond these the middle half is forgotten
_MOST_BRANCHES = 256  # that are remembered, to say where invocations have parted


class _Logged(NamedTuple):
    """An access as the interpreter gave it. Most are never looked at again."""

    deed: Deed
    access: MemoryAccess
    invocations: Array  # the numbers of its batch's

    def touches(self) -> Iterator[Touch]:
        """One for each type of number in it."""
        memory, _, lanes, offset, leaves, scalars = self.access
        shape = self.invocations.shape
        chosen = slice(None) if lanes is EVERY else np.broadcast_to(lanes, shape)

        def taken(scalar: Scalar) -> Array:
            return np.asarray(np.broadcast_to(scalar, shape)[chosen].reshape(-1))

        own_copy = np.arange(shape[0])[:, None] * memory.size if memory.is_shared else memory.start
        starts, invocations = taken(offset + own_copy)[:, None], taken(self.invocations)
        for dtype in {dtype for _, dtype in leaves}:
            places = [place for place, leaf in enumerate(leaves) if leaf[1] == dtype]
            values = [taken(cast(plain(scalars[place]), dtype) if scalars else dtype.type(0)) for place in places]
            distances = [leaves[place][0] for place in places]
            yield Touch(self.deed, memory, invocations, starts + distances, np.stack(values, 1))

    def among(self, groups: Lanes) -> list["_Logged"]:
        lanes = self.access.lanes & groups
        return [self._replace(access=self.access._replace(lanes=lanes))] if lanes.any() else []


class _Branch(NamedTuple):
    position: int
    mask: Lanes
    selector: Scalar


class Sharing:
    def __init__(self, notes: Notes, specimen: Specimen, ordering: Ordering) -> None:
        self._notes, self._resources, self._ordering = notes, specimen.resources, ordering
        self._module = specimen.module
        self._written = [each for each in specimen.dispatch.accesses if each.writes]
        self._groups: list[Array] = []  # the id of each that has begun
        self._invocations = np.zeros((0, 0), np.int32)
        self._shared: dict[Memory, list[_Logged]] = defaultdict(list)  # since each group's last barrier
        self._device: dict[str, list[_Logged]] = defaultdict(list)  # by resource
        self._branches: list[_Branch] = []
        self._raced: set[str] = set()  # one race is enough for a shared variable
        self.logged = 0  # numbers, in buffers and images

    def began(self, batch: Batch) -> None:
        self._judge_shared(EVERY)
        first, (groups, size) = len(self._groups) * batch.shape[1], batch.shape
        self._invocations = np.arange(first, first + groups * size, dtype=np.int32).reshape(groups, size)
        self._groups += list(batch.groups)

    def accessed(self, strand: Strand, access: MemoryAccess) -> None:
        memory = access.memory
        if not memory.is_shared and not self._may_change(memory):
            return
        if access.kind is AccessKind.ATOMIC:
            deed = self._atomic(strand, access)
        else:
            deed = Deed(self._ordering.tick(), strand.step.position, access.kind is AccessKind.WRITE)
        log = self._shared[memory] if memory.is_shared else self._device[memory.resource]
        log.append(_Logged(deed, access, self._invocations))
        if not memory.is_shared:
            self.logged += self._invocations.size * len(access.leaves)
        elif len(log) * self._invocations.size > _MOST_BETWEEN_BARRIERS:
            self._judge(log, memory.bytes.size, _SHARED)
            del log[len(log) // 4 : -len(log) // 4]

    def _atomic(self, strand: Strand, access: MemoryAccess) -> Deed:
        step, ordering = strand.step, self._ordering
        scope, semantics = map(int, step.fetch(strand.values)[1:3])
        writes, reach = step.instruction.op != "OpAtomicLoad", _REACHES.get(scope, Reach.DEVICE)
        invocations = self._invocations[strand.batch.spread(access.lanes)]
        ordering.note_fence(invocations, reach, _released(semantics))
        deed = Deed(ordering.tick(), step.position, writes, reach, step.instruction.op.endswith(_RECHECKING))
        within = min(reach, Reach.GROUP) if access.memory.is_shared else reach
        ordering.note_atomic(invocations, within, writes, step.result in self._used_results)
        return deed

    def branched(self, strand: Strand, selector: Scalar) -> None:
        if strand.mask is EVERY:
            self._branches.clear()
        if selector.ndim and len(self._branches) < _MOST_BRANCHES:
            self._branches.append(_Branch(strand.step.position, strand.mask, selector))

    def synchronised(self, strand: Strand, barrier: BarrierScopes) -> None:
        ordering, arrived = self._ordering, strand.batch.spread(strand.mask)
        memories, reach = _released(barrier.semantics), _REACHES.get(barrier.memory, Reach.DEVICE)
        execution = None if barrier.execution is None else _REACHES.get(barrier.execution, Reach.GROUP)
        if execution != reach:  # or else the barrier's own note says it all
            ordering.note_fence(
                self._invocations if strand.mask is EVERY else self._invocations[arrived], reach, memories
            )
        if execution is Reach.SUBGROUP:
            units = np.unique(ordering.unit(self._invocations[arrived], execution))
            ordering.note_barrier(units, execution, memories if reach >= execution else ())
        elif execution is Reach.GROUP:
            groups = arrived.any(axis=1, keepdims=True)
            if strand.mask is not EVERY and (missing := groups & ~arrived).any():
                self._divergent(strand, first_lane(strand.batch, missing))
            memories = memories if reach >= execution else []
            ordering.note_barrier(ordering.unit(self._invocations[groups[:, 0], 0], execution), execution, memories)
            if _SHARED in memories:
                self._judge_shared(EVERY if groups.all() else groups)

    def conclude(self) -> dict[str, list[Touch]]:
        """Returns what was written to each buffer and image."""
        self._judge_shared(EVERY)
        writes = {}
        for name, log in self._device.items():
            resource = self._resources[name]
            memory = _BUFFERS if resource.storage is Storage.BUFFER else _IMAGES
            writes[name] = [each for each in self._judge(log, resource.nbytes, memory) if each.deed.writes]
        return writes

    def site(self, position: int, invocation: int) -> Site:
        group, index = divmod(invocation, self._ordering.group_size)
        return self._notes.site(position, self._groups[group], index)

    @cached_property
    def _used_results(self) -> set[int]:
        return {target for body in self._module.functions.values() for each in body for target in each.ids}

    def _may_change(self, memory: Memory) -> bool:
        start, end = memory.start, memory.start + memory.size
        own = (each for each in self._written if each.resource == memory.resource)
        return any(each.offset < end and (each.size is None or start < each.offset + each.size) for each in own)

    def _judge_shared(self, groups: Lanes) -> None:
        """No access of these groups so far can race with a later one."""
        logs, self._shared = self._shared, defaultdict(list)
        for memory, log in logs.items():
            past = log
            if groups is not EVERY:
                past = [part for each in log for part in each.among(groups)]
                self._shared[memory] = [part for each in log for part in each.among(~groups)]
            if memory.name not in self._raced:
                self._judge(past, memory.bytes.size, _SHARED)

    def _judge(self, log: Sequence[_Logged], nbytes: int, memory: str) -> list[Touch]:
        if not any(each.deed.writes for each in log):
            return []
        touches = [touch for each in log for touch in each.touches()]
        if race := first_race(touches, nbytes, memory, self._ordering):
            self._report(race, memory)
        return touches

    def _report(self, race: Race, kind: str) -> None:
        memory = race.second.touch.memory
        self._raced.add(memory.name)
        first, second = (self.site(each.touch.deed.instruction, each.invocation) for each in (race.first, race.second))
        place = self.place(race.second.touch, race.start)
        if first.group != second.group:
            why = "Nothing orders two groups of one dispatch."
            advice = "give each element to one invocation, use an atomic, or split the dispatch in two."
        elif race.lacks_only_a_fence:
            why = "A barrier lies between them, but it does not cover this memory."
            advice = f"{_FENCES[kind]} before that barrier."
        else:
            why = "No barrier lies between them."
            advice = "a barrier() between them, an atomic, or an element for each invocation."
        message = (
            f"{who(second)} {_verb(race.second)} {place}, and {who(first)} {_verb(race.first)} it, "
            f"at {self._notes.line(first.instruction)}. {why} Races were seen in {counted(race.places, 'place')}."
        )
        self._notes.add(self._notes.finding(Kind.RACE, [second, first], message, advice), memory.name)

    def place(self, touch: Touch, start: int) -> str:
        """One of the bytes that it accesses, in words."""
        memory, itemsize = touch.memory, touch.values.itemsize
        resource = self._resources.get(memory.resource)
        if resource and resource.storage is not Storage.BUFFER:
            *texel, lane = map(int, np.unravel_index(start // resource.dtype.itemsize, resource.raw_shape))
            return f"lane {lane} of texel {tuple(reversed(texel))} of {memory.name}"
        return f"number {(start - memory.start) % memory.size // itemsize} of {memory.name}"

    def _divergent(self, strand: Strand, absent: Lane) -> None:
        batch, spot, notes = strand.batch, Spot.of(strand), self._notes
        if not notes.is_new(Kind.DIVERGENT_BARRIER, spot.position):
            return
        arrived = batch.spread(strand.mask)[absent[0]]
        present = absent[0], int(arrived.argmax())
        sites = [notes.site_in(batch, spot.position, present)]
        message = (
            f"Only {int(arrived.sum())} of the {arrived.size} invocations of group {sites[0].group} reach this barrier."
        )
        pair = absent[0], [present[1], absent[1]]
        branch = next((each for each in reversed(self._branches) if batch.spread(each.mask)[pair].all()), None)
        if branch and batch.spread(branch.selector)[present] != batch.spread(branch.selector)[absent]:
            sites.append(notes.site_in(batch, branch.position, absent))
            message += f" Invocation {sites[1].invocation} goes another way at {notes.line(branch.position)}."
        message += f"{notes.calls(spot)} Some GPUs hang there."
        advice = "let every invocation reach it, and put only the loads and stores under the test."
        notes.add(notes.finding(Kind.DIVERGENT_BARRIER, sites, message, advice), notes.line(sites[-1].instruction))


def _released(semantics: int) -> list[str]:
    return [memory for memory, bit in _MEMORY_BITS.items() if semantics & bit and semantics & _RELEASING]


def _verb(side: Side) -> str:
    if side.touch.deed.atomic > Reach.INVOCATION:
        return "atomically updates" if side.touch.deed.writes else "atomically reads"
    value = spelled_number(side.value)
    return f"writes {value} to" if side.touch.deed.writes else f"reads {value} from"
