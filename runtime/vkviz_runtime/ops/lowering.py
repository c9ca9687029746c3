"""What an operator may ask of the planner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.graph import Array, DType, Layout, Shape, TensorSpec
from vkviz_runtime.kernel.limits import Limits
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.kernel.tensor import Tensor
from vkviz_runtime.ops.operator import Operator

ROW_MAJOR = Layout()


class Lowering(ABC):
    limits: Limits

    @abstractmethod
    def run(self, kernel: Kernel) -> None:
        """Add a dispatch, unless its grid is empty."""

    @abstractmethod
    def scratch(self, label: str, shape: Shape, dtype: DType = DType.FLOAT32, layout: Layout = ROW_MAJOR) -> Tensor:
        """A tensor for this node's own use. Half precision does not apply to it."""

    @abstractmethod
    def typical(self, tensor: Tensor) -> Tensor:
        """The tensor to choose a kernel's variant for. A small one keeps one choice through every resize."""

    @abstractmethod
    def alias(self, out: Tensor, source: Tensor) -> None:
        """Let `out` share the storage of `source`, whose bytes are exactly its own."""

    @abstractmethod
    def repacked(self, tensor: Tensor, layout: Layout) -> Tensor:
        """The tensor in another layout. Nodes that ask for the same one share the copy."""

    @abstractmethod
    def prepacked(self, tensor: Tensor, label: str, shape: Shape, rearrange: Callable[[Array], Array]) -> Tensor | None:
        """A constant, rearranged on the host into a row-major buffer as it is uploaded. None for any other tensor."""

    @abstractmethod
    def constant(self, label: str, array: Array) -> Tensor:
        """A small table that the operator works out on the host."""

    @abstractmethod
    def alarm(self, message: str) -> Tensor:
        """A tensor for lib/alarm.glsl. If the shader raises it, the run fails with `message.format(offender)`."""

    def copy(self, source: Tensor, out: Tensor) -> None:
        self.run(Kernel("copy", {"out": out}, {"x": source}))

    def same_elements(self, source: Tensor, out: Tensor) -> None:
        if (source.layout, source.stored) == (out.layout, out.stored):
            self.alias(out, source)
        else:
            self.copy(source, out)

    def row_major(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.is_row_major else self.repacked(tensor, ROW_MAJOR)

    @contextmanager
    def staged(self, out: Tensor, *, unless: bool, layout: Layout = ROW_MAJOR) -> Iterator[Tensor]:
        """`out` if the kernel can write it as it is, or else a stand-in that is copied into it afterwards."""
        target = out if unless else self.scratch("staged", out.shape, _at_least_single(out.dtype), layout)
        yield target
        if target is not out:
            self.copy(target, out)

    def apply(self, operator: Operator, *inputs: Tensor | None, out: Tensor | None = None) -> Tensor:
        """Lower another operator with one result as a part of this node."""
        if out is None:
            spec = operator.infer(*(tensor and tensor.spec for tensor in inputs))
            assert isinstance(spec, TensorSpec)
            out = self.scratch(operator.kind, spec.shape, _at_least_single(spec.dtype))
        operator.lower(self, *inputs, out=out)
        return out

    def require_loops(self, iterations: int) -> None:
        """Refuse what this driver would get wrong in silence."""
        limit = self.limits.loop_iterations
        if limit is not None and iterations > limit:
            raise RejectedError(
                f"it needs {iterations:,} loop iterations in one invocation, and this driver stops after {limit:,}; "
                "use a GPU or a newer Mesa"
            )


def _at_least_single(dtype: DType) -> DType:
    return DType.FLOAT32 if dtype is DType.FLOAT16 else dtype
