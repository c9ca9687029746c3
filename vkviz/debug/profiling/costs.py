"""The bytes that a dispatch or a node must move, and the arithmetic that it must do."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from vkviz_runtime.graph import Node
from vkviz_runtime.kernel.source import Kernel
from vkviz_runtime.kernel.user_dispatch import UserKernel
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Tensor


class Cost(NamedTuple):
    nbytes: int  # each element that is read or written, once
    flops: int  # a multiply-add is two; a function such as exp is one


def dispatch_cost(plan: Plan, index: int) -> Cost:
    """The arithmetic of a user's shader is unknown, and counts as none."""
    kernel = plan.kernels[index]
    assert kernel, "a captured dispatch has no known cost"
    return Cost(sum(_touched(kernel).values()), _flops(kernel))


def node_cost(plan: Plan, node: Node) -> Cost:
    """As if one dispatch did it all: what the node's dispatches pass to each other is left out."""
    kernels = [kernel for index in plan.spans[node.name] if (kernel := plan.kernels[index])]
    touched: Counter[str] = Counter()
    for kernel in kernels:
        touched.update(_touched(kernel))
    whole = {tensor.name: tensor.nbytes for kernel in kernels for _, tensor, _ in kernel.operands()}
    passed_on = _named(kernels, written=True) & _named(kernels, written=False)
    kept = (min(touched[name], whole[name]) for name in touched if name not in passed_on or name in node.outputs)
    # What is passed on through a view has two names, and would count under both.
    own = sum(plan.trace.values[name].tensor.nbytes for name in plan.trace.values.keys() & {*node.reads, *node.outputs})
    return Cost(min(sum(kept), own), sum(map(_flops, kernels)))


def layout_change(plan: Plan, index: int) -> str | None:
    """From what to what, if the dispatch is there only because of how its tensors are stored."""
    kernel = plan.kernels[index]
    if not isinstance(kernel, Kernel) or not kernel.layout_change:
        return None
    (_, out, _), (_, x, _) = kernel.operands()
    if x.layout != out.layout and not (x.is_row_major and out.is_row_major):
        return f"{_short(x)} → {_short(out)}"
    if kernel.layout_change == "reshape":
        return f"reshape in {_short(x)}"
    return f"{x.stored} → {out.stored}" if x.stored != out.stored and x.dtype == out.dtype else None


def _short(tensor: Tensor) -> str:
    return f"{tensor.layout.storage}·{tensor.layout.packing[0].upper()}"


def _named(kernels: Iterable[Kernel | UserKernel], *, written: bool) -> set[str]:
    return {tensor.name for kernel in kernels for _, tensor, writes in kernel.operands() if writes == written}


def _touched(kernel: Kernel | UserKernel) -> dict[str, int]:
    """Bytes by tensor."""
    partly = kernel.partly if isinstance(kernel, Kernel) else {}
    return {
        tensor.name: min(tensor.numel, partly.get(name, tensor.numel)) * tensor.stored.itemsize
        for name, tensor, _ in kernel.operands()
    }


def _flops(kernel: Kernel | UserKernel) -> int:
    if not isinstance(kernel, Kernel):
        return 0
    return max(tensor.numel for _, tensor, _ in kernel.operands()) if kernel.flops is None else kernel.flops
