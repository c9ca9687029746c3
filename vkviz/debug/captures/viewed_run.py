"""What a replay of a capture and a dump of one have in common: bytes, which are read through the program's views."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial

from vkviz.debug.captures.constants import Constant, constants_of
from vkviz.debug.captures.program import Program
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.runner.run import Kernels, Run
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.health import Health
from vkviz_runtime.trace.commands import Binding


class ViewedRun(Run):
    kernels = Kernels.TRACE
    shows_texels = True
    program: Program

    @abstractmethod
    def contents(self, names: Sequence[str]) -> dict[str, Array]:
        """The bytes of each value's whole range."""

    @abstractmethod
    def health_of(self, name: str) -> Health | None:
        """Of the elements that its command really wrote. None unless they are known to be numbers."""

    def read(self, names: Sequence[str]) -> dict[str, Array]:
        view_of, part = self.program.view_of, self.program.part
        return {name: view_of(name).array(content, part(name)) for name, content in self.contents(names).items()}

    def read_raw(self, names: Sequence[str]) -> dict[str, Array]:
        view_of, part = self.program.view_of, self.program.part
        return {name: view_of(name).raw(content, part(name)) for name, content in self.contents(names).items()}

    def tensors(self, position: int) -> Mapping[str, Array]:
        """In the order of their writing, so that reading all of them goes through the trace once."""
        values = sorted(self.program.raw.values.values(), key=lambda each: each.ready)
        names = (each.tensor.name for each in values if 0 < each.ready <= position)
        return LazyArrays({name: partial(self._read_one, name) for name in names if self.holds(name)})

    def _read_one(self, name: str) -> Array:
        return self.read([name])[name]

    def health(self, position: int) -> dict[str, Health]:
        results = (name for names in self.program.raw.writes[:position] for name in names)
        return {name: health for name in results if (health := self.health_of(name))}

    def constants(self, index: int) -> list[Constant]:
        """Of a dispatch, with its uniform buffers as they are when it runs."""

        def content_of(binding: Binding) -> bytes:
            return self.contents([binding.value])[binding.value].tobytes() if self.holds(binding.value) else b""

        return list(constants_of(self.program.raw.dispatches[index], content_of))
