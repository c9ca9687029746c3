"""Decide how each value is stored: the user's override, else the file's choice, else a buffer."""

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Graph, Node
from vkviz_runtime.ops.operator import declaration
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.tensor import DType, Layout, Packing, Storage, Tensor, TensorSpec
from vkviz_runtime.tensor.types import check_spec
from vkviz_runtime.trace.limits import Limits

_LARGE_TEXTURES = [
    Layout(storage, packing) for storage in (Storage.TEXTURE2D, Storage.TEXTURE3D) for packing in Packing
]


def data_readers(graph: Graph, value: str) -> list[Node]:
    """Without those that only want its shape, or assert something of it."""
    return [each for each in graph.consumers.get(value, ()) if each.outputs and declaration(each.kind).reads_data]


def values_in_float32(graph: Graph, options: Options) -> set[str]:
    """Those that only nodes kept in float32 write and read. A real runtime rounds whatever a float16 node reads.

    What is made of constants alone goes by its readers.
    """
    kept = {
        each for each in graph.nodes if each.keeps_float32 or (each.written_as or each.name) in options.float32_nodes
    }
    if not kept:
        return set()

    def is_read_in_float32(value: str) -> bool:
        return kept.issuperset(data_readers(graph, value))

    for node in reversed(graph.nodes):
        if graph.fixed_values.issuperset(node.reads) and all(map(is_read_in_float32, node.outputs)):
            kept.add(node)
    written = (name for name in graph.values if name not in graph.producers or graph.producers[name] in kept)
    return set(filter(is_read_in_float32, written))


class Placement:
    def __init__(self, graph: Graph, options: Options, limits: Limits) -> None:
        self.graph = graph
        self.options = options
        self.limits = limits
        self.fallbacks: dict[str, str] = {}
        self._floats = options.precision.dtype if options.precision else graph.precision
        self._in_float32 = values_in_float32(graph, options)
        self._placed: dict[object, Tensor] = {}  # those with no fallback

    def value(self, name: str, spec: TensorSpec) -> Tensor:
        stated = self.graph.formats.get(name)
        floats = DType.FLOAT32 if name in self._in_float32 else self._floats
        alike = spec, floats, stated.layout if stated else None, self.options.layouts.get(name)
        if twin := self._placed.get(alike):
            return Tensor(name, twin.shape, twin.dtype, twin.layout, twin.stored)
        tensor = self._place(name, *alike)
        if name not in self.fallbacks:
            self._placed[alike] = tensor
        return tensor

    def _place(
        self, name: str, spec: TensorSpec, floats: DType | None, stated: Layout | None, override: Layout | None
    ) -> Tensor:
        layout = override or (stated or Layout()).overridden(self.options.storage, self.options.packing)
        stored = floats if floats and spec.dtype.is_float else spec.dtype
        tensor = self.exactly(name, spec, layout, stored)
        if self._is_too_large(tensor):  # a texture's limit is on its extents, not on its bytes
            for texture in _LARGE_TEXTURES:
                if not self.limits.texture_refusal(spec.shape, texture):
                    self.fallbacks[name] = f"it is larger than a buffer may be, so it is a {texture.storage}"
                    return self.exactly(name, spec, texture, stored)
        return tensor

    def exactly(self, name: str, spec: TensorSpec, layout: Layout, stored: DType) -> Tensor:
        check_spec(name, spec)
        if reason := self.limits.texture_refusal(spec.shape, layout):
            self.fallbacks[name] = f"it is a buffer, as {reason}"
            layout = layout._replace(storage=Storage.BUFFER)
        return Tensor(name, spec.shape, spec.dtype, layout, self.limits.stored(stored, layout))

    def _is_too_large(self, tensor: Tensor) -> bool:
        return not tensor.layout.is_texture and tensor.nbytes > self.limits.buffer_bytes

    def check_bindable(self, tensor: Tensor) -> None:
        if self._is_too_large(tensor):
            raise RejectedError(
                f"{tensor.name} ({tensor.spec}) takes {tensor.nbytes:,} bytes, "
                f"and this device's maxStorageBufferRange is {self.limits.buffer_bytes:,}"
            )
