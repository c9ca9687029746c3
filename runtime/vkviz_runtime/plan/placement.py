"""Decide how each value is stored: the user's override, else the file's choice, else a buffer."""

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import DType, Format, Graph, Layout, Storage, TensorSpec
from vkviz_runtime.kernel.limits import Limits
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.plan.inference import check_size
from vkviz_runtime.plan.plan import Options


class Placement:
    def __init__(self, graph: Graph, options: Options, limits: Limits) -> None:
        self.graph = graph
        self.options = options
        self.limits = limits
        self.fallbacks: dict[str, str] = {}

    def value(self, name: str, spec: TensorSpec) -> Tensor:
        chosen = self.graph.formats.get(name, Format()).layout or Layout()
        layout = Layout(self.options.storage or chosen.storage, self.options.packing or chosen.packing)
        precision = self.options.precision
        return self.exactly(name, spec, layout, precision.dtype if precision and spec.dtype.is_float else spec.dtype)

    def exactly(self, name: str, spec: TensorSpec, layout: Layout, stored: DType) -> Tensor:
        check_size(name, spec)
        if misfit := self.limits.misfit(spec.shape, layout):
            self.fallbacks[name] = misfit
            layout = Layout(Storage.BUFFER, layout.packing)
        return Tensor(name, spec.shape, spec.dtype, layout, self.limits.stored(stored, layout))

    def check_bindable(self, tensor: Tensor) -> None:
        size = tensor.numel * tensor.stored.itemsize
        if not tensor.layout.is_texture and size > self.limits.buffer_bytes:
            raise RejectedError(
                f"{tensor.name} ({tensor.spec}) takes {size:,} bytes, "
                f"and this device's maxStorageBufferRange is {self.limits.buffer_bytes:,}"
            )
