"""What a delegate must leave on the device, in running order: its uploads, its nodes and its downloads."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from vkviz.executorch.export import Export
from vkviz.executorch.linking.work import Held, stored_type
from vkviz.formats.pte.delegate import PREPACK
from vkviz.formats.pte.stated import Crossing, StatedCall, StatedDelegate, StatedTensor, tensors_in
from vkviz_runtime.graph import Node
from vkviz_runtime.names import Derived
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.tensor import LANES, Layout, Shape, Tensor


class Task(Enum):
    UPLOAD = auto()
    COMPUTE = auto()
    DOWNLOAD = auto()


class Stage(NamedTuple):
    """Its tensors have their largest shapes, for which the runtime makes their storage."""

    task: Task
    name: str  # of the node, or of the tensor that crosses
    operands: tuple[str, ...]
    results: tuple[Tensor, ...]
    spare: frozenset[str] = frozenset()  # results that nothing reads, and that a runtime may leave out
    may_alias: bool = False  # its result may be its operand's very storage
    layouts: Mapping[str, Sequence[Layout]] = {}  # of the results for which the runtime chooses one

    def placings(self, result: Tensor, objects: Iterable[Held]) -> list[Held]:
        """Each way in which one of these can hold a result."""
        if result.name not in self.layouts:
            return [each for each in objects if each.fits(result)]
        choices = ((held, layout) for held in objects for layout in self.layouts[result.name])
        return [held._replace(layout=layout) for held, layout in choices if held.fits(result._replace(layout=layout))]


class Delegate(NamedTuple):
    place: str
    stages: list[Stage]
    prepacked: dict[str, Tensor]  # the constants that the file itself has uploaded at load
    uploads: dict[str, Crossing]
    downloads: dict[str, Crossing]
    has_half: bool

    def staging(self, crossing: Crossing) -> Tensor:
        """Row-major, whatever the layout on the device."""
        name, shape, staged = Derived(crossing.tensor.name, "staging"), crossing.tensor.shape, crossing.staged_as
        return Tensor(name, shape, staged, Layout(), stored_type(staged, self.has_half))


def delegates_of(export: Export, *, has_half: bool) -> list[Delegate]:
    """Those that leave anything on the device."""
    delegates = (_Lister(export, each, has_half).delegate() for each in export.delegates if not each.stand_in)
    return [each for each in delegates if each.stages]


class _Lister:
    def __init__(self, export: Export, stated: StatedDelegate, has_half: bool) -> None:
        self._export, self._stated, self._has_half = export, stated, has_half
        self._nodes = {call.node: export.graph.nodes_by_name[call.node] for call in stated.calls}
        self._read = {name for node in self._nodes.values() for name in node.reads}
        self._layouts: dict[str, list[Layout]] = {}
        self._read.update(each.tensor.name for each in stated.downloads)

    def delegate(self) -> Delegate:
        stated = self._stated
        uploads, downloads = ({each.tensor.name: each for each in side} for side in (stated.uploads, stated.downloads))
        delegate = Delegate(stated.place, [], {}, uploads, downloads, self._has_half)
        for tensor in (self._tensor(each.tensor.name, each.tensor) for each in stated.uploads):
            delegate.stages.append(Stage(Task.UPLOAD, tensor.name, (), (tensor,), layouts=self._layouts))
        for call in stated.calls:
            stage = self._stage(self._nodes[call.node], call)
            if call.op == PREPACK:
                delegate.prepacked.update((each.name, each) for each in stage.results)
            else:
                delegate.stages.append(stage)
        for each in stated.downloads:
            name = each.tensor.name
            delegate.stages.append(Stage(Task.DOWNLOAD, name, (name,), (delegate.staging(each),)))
        delegate.stages[:] = [each for each in delegate.stages if any(result.numel for result in each.results)]
        return delegate

    def _stage(self, node: Node, call: StatedCall) -> Stage:
        stated = zip(node.outputs, call.results, strict=False)
        results = [self._tensor(name, each) for name, each in stated if isinstance(each, StatedTensor)]
        results += [each for name in node.outputs[len(call.results) :] if (each := self._update(name, call))]
        results = [each for each in results if each.numel]
        unread = frozenset(each.name for each in results) - self._read
        spare = unread if len(unread) < len(results) else frozenset(each.name for each in results[1:])
        declared = declaration(node.kind)
        may_alias = len(results) == 1 and (declared.is_view or declared.is_identity)
        operands = tuple(dict.fromkeys(node.reads))
        return Stage(Task.COMPUTE, node.name, operands, tuple(results), spare, may_alias, self._layouts)

    def _tensor(self, name: str, stated: StatedTensor) -> Tensor:
        if stated.other_layouts:
            self._layouts[name] = _distinct([stated.layout, *stated.other_layouts], tuple(stated.shape))
        spec = self._export.largest.specs.get(name)
        dtype = spec.dtype if spec else stated.dtype
        return Tensor(name, tuple(stated.shape), dtype, stated.layout, stored_type(stated.dtype, self._has_half))

    def _update(self, name: str, call: StatedCall) -> Tensor | None:
        """A cache's new content. Unless the file uploads the cache, it lies as the first operand does."""
        spec, operands = self._export.largest.specs.get(name), tensors_in(call.arguments)
        if spec is None or not operands:
            return None
        own = next((each for each in operands if each.name == name and not each.is_constant), operands[0])
        return self._tensor(name, own._replace(shape=spec.shape))


def _distinct(layouts: Sequence[Layout], shape: Shape) -> list[Layout]:
    """Of those that put each element of this shape in the same place, the first. Steps of 1 and 4 tell them apart."""
    if any(each.is_texture for each in layouts):
        return list(layouts)
    steps = [(dim, step) for dim, size in enumerate(shape) for step in (1, LANES) if step < size]
    indices = [[step if at == dim else 0 for at in range(len(shape))] for dim, step in steps]
    placed = {
        (each.stored_count(shape), *(each.offset(shape, at) for at in indices)): each for each in reversed(layouts)
    }
    return [each for each in layouts if each in placed.values()]
