"""The tensors of the linked calls: those of the replay, those that the recording device gave, and the state."""

from collections.abc import Mapping
from functools import partial

from vkviz.executorch.linking.calls import Call, Staged
from vkviz.executorch.linking.computing import computed
from vkviz.executorch.linking.linker import Linker
from vkviz.executorch.linking.work import Link
from vkviz.formats.gfxr.capture import Gap, GapKind
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.types import rounded

_NOT_REPLAYED = GapKind.UNSUPPORTED, GapKind.UNRECORDED


class CallTensors:
    def __init__(self, linker: Linker) -> None:
        self._linker, self._graph = linker, linker.graph
        self._host_states: list[dict[str, Array]] = []  # by call

    def gap_behind(self, link: Link) -> Gap | None:
        """What the replay has left out on the way to a tensor."""
        capture = self._linker.capture
        gap = capture.gaps[capture.affected[link.held.writer]] if link.held.writer in capture.affected else None
        return gap if gap and gap.kind in _NOT_REPLAYED else None

    def on_device(self, link: Link) -> Array:
        return link.unpacked(self._linker.read(link.held))

    def replayed(self, staged: Staged) -> Array:
        return staged.on_host(self._linker.read(staged.link.held))

    def replay_of(self, call: Call) -> tuple[dict[str, Array], dict[str, Array]]:
        """Its tensors and its downloads, in one pass. Those that the replay cannot give are left out."""
        tensors, downloads = {}, {}
        staged = {each.link.tensor.name: name for name, each in call.downloads.items()}
        for name, link in sorted(call.on_device.items(), key=lambda item: max(item[1].held.ready, call.commands.start)):
            if self.gap_behind(link):
                continue
            if name in staged:
                downloads[staged[name]] = self.replayed(call.downloads[staged[name]])
            else:
                tensors[name] = self.on_device(link)
        return tensors, downloads

    def recorded(self, staged: Staged, *, sure: bool = True) -> Array | None:
        """What the program got. Unless `sure`, the host may have changed it since."""
        raw = self._linker.memory.read_back(staged.link.held, staged.link.tensor.nbytes, sure=sure)
        return None if raw is None else staged.on_host(raw)

    def on_host(self, number: int) -> Mapping[str, Array]:
        """All that the CPU had of a call: as recorded, or else as replayed."""
        call = self._linker.call(number)
        known = {name: array for name, array in call.inputs.items() if name not in call.lacking}
        given = {name: partial(self._given_to_host, each) for name, each in call.downloads.items()}
        at_hand = {**self.host_state(number), **call.uploads, **known}
        return LazyArrays({name: array.view for name, array in at_hand.items()} | given)

    def _given_to_host(self, staged: Staged) -> Array:
        recorded = self.recorded(staged)
        return self.replayed(staged) if recorded is None else recorded

    def host_state(self, number: int) -> dict[str, Array]:
        """As a call found the state that the CPU keeps, as far as the calls before it tell."""
        if not self._graph.states:
            return {}
        while len(self._host_states) <= number:
            self._host_states.append(self._next_state(len(self._host_states)))
        return self._host_states[number]

    def _next_state(self, number: int) -> dict[str, Array]:
        linker, call = self._linker, self._linker.call(number)
        states = [each for each in self._graph.states if each.name not in call.links]
        if linker.capture.is_snapshot or linker.has_other_calls or linker.unmatched:  # they may have changed it
            return {}
        last = next((at for at in reversed(range(number)) if linker.call(at).instance == call.instance), None)
        if last is None:
            return {each.name: each.initial.read() for each in states}
        updates = self.by_reference(linker.call(last), [each.update for each in states], self.on_host(last))
        return {each.name: updates[each.update] for each in states if each.update in updates}

    def by_reference(self, call: Call, names: list[str], known: Mapping[str, Array]) -> dict[str, Array]:
        """Those that follow from what is known, in their own types."""
        arrays = computed(call.inference, names, known)
        return {name: rounded(array, call.inference.specs[name].dtype) for name, array in arrays.items()}
