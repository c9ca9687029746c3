"""Take a plan's host steps, and keep the float64 values that they make."""

from collections.abc import Callable

import numpy as np

from vkviz_runtime.errors import RejectedError
from vkviz_runtime.ops.operator import evaluate, widened
from vkviz_runtime.plan.host_steps import HostStep
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Array, Tensor, TensorSpec
from vkviz_runtime.tensor.tensor import as_stored
from vkviz_runtime.trace.executor import Executor

_INT32, _INT64 = np.iinfo(np.int32), np.iinfo(np.int64)


def take_step(step: HostStep, plan: Plan, executor: Executor, on_host: Callable[[str], Array]) -> dict[str, Array]:
    """Returns its float64 results. `on_host` gives the values that the host has."""
    brought = executor.read_tensors({each.name: [each] for each in step.operands if isinstance(each, Tensor)})

    def content(operand: str | Tensor) -> Array:
        array = brought[operand.name] if isinstance(operand, Tensor) else np.asarray(on_host(operand))
        return widened(array, TensorSpec.of(array))

    kept, staged = {}, {}
    try:
        arrays = evaluate(step.operator, [each and content(each) for each in step.operands], step.inferred)
        for (name, staging), array in zip(step.results.items(), arrays, strict=False):
            if staging:
                array = widened(plan.options.edits.get(name, array), staging.spec)
                staged[staging.name] = as_stored(_without_undefined(array), staging).reshape(-1)
            if staging is None or staging.dtype.is_host_only:
                kept[name] = array
    except RejectedError as error:
        raise error.at(step.node, step.op) from error
    executor.write(staged)
    return kept


def _without_undefined(array: Array) -> Array:
    """A cast of infinity gives an end of int64's range. As on the device, it does not stop the run."""
    if array.dtype != np.int64:
        return array
    return np.where((array == _INT64.min) | (array == _INT64.max), array.clip(_INT32.min, _INT32.max), array)
