"""Edit the graph of a Vulkan delegate. Its values keep their indices."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from vkviz.formats.pte import schema
from vkviz.formats.pte.delegate import DEQUANTIZE, INT8_PACKINGS, PREPACK, QUANTIZE
from vkviz.formats.pte.wiring import referenced
from vkviz_runtime.tensor import Shape

OWN_MEMORY = NO_CONSTANT = -1
FLOAT32 = 5
_FLOAT16 = 4
_BUFFER = _WIDTH_PACKED = 0
_SCALAR_TYPES = {0: 11, 1: 0, 2: 1, 3: 3, FLOAT32: 6, 6: 7, 7: 4}  # a delegate's number for a type -> the method's
_BOUNDED = 1


def carrier(tensor: schema.VulkanTensor) -> schema.Tensor:
    """A tensor for the method, through which this one can be copied in or out."""
    order = tuple(range(len(tensor.dims)))
    return schema.Tensor(_SCALAR_TYPES[_staging_type(tensor)], 0, tensor.dims, order, dynamism=_BOUNDED)


def is_in_blocks(tensor: schema.VulkanTensor) -> bool:
    """Before 1.6, ExecuTorch's staging buffer holds a quarter of such a tensor. So its codes are carried as floats."""
    return tensor.packing in INT8_PACKINGS


def _staging_type(tensor: schema.VulkanTensor) -> int:
    return FLOAT32 if tensor.data_type == _FLOAT16 or is_in_blocks(tensor) else tensor.data_type


class VulkanEditor:
    def __init__(self, graph: schema.VulkanGraph, positions: Iterable[int]) -> None:
        """`positions` are those of the calls to keep."""
        self._graph = graph
        self._values = list(graph.values)
        self._positions = set(positions)
        backwards = reversed(list(enumerate(graph.calls)))  # a state's maker is its upload, not its later update
        self._makers = {index: at for at, call in backwards for index in self._results(call)}
        self._fixed: set[int] = set()
        self._carried_as_floats: set[int] = set()
        self.used: set[int] = set()

    @property
    def calls(self) -> list[schema.VulkanCall]:
        return [self._graph.calls[at] for at in sorted(self._positions)]

    def has(self, index: int) -> bool:
        """Whether a value is still to be had. A weight's upload is kept for whoever reads it."""
        at = self._makers.get(index)
        return at is None or at in self._positions or self._graph.calls[at].operator == PREPACK

    def use(self, outputs: Collection[int]) -> None:
        def arguments() -> set[int]:
            return referenced(self._values, [*outputs, *(index for call in self.calls for index in call.args)])

        self._positions.update(self._makers[index] for index in arguments() & self._makers.keys() if self.has(index))
        self.used = arguments()

    def expose(self, index: int, *, is_new: bool, own_memory: bool) -> None:
        """Make a tensor fit to be an input or an output. A new one is copied through its `carrier`."""
        tensor = self._values[index].content
        assert isinstance(tensor, schema.VulkanTensor)
        if is_new and is_in_blocks(tensor):
            self._carried_as_floats.add(index)
        elif is_new:
            tensor = replace(tensor, staging_type=_staging_type(tensor))
        self._values[index] = schema.VulkanValue(replace(tensor, memory_object=OWN_MEMORY) if own_memory else tensor)

    def fix(self, index: int, number: int) -> None:
        self._values[index] = schema.VulkanValue(schema.SymbolicInteger(number))
        self._fixed.add(index)

    def finish(self, inputs: Sequence[int], outputs: Sequence[int], shapes: Mapping[int, Shape]) -> schema.VulkanGraph:
        """Unused values are blanked, or they would still be allocated, and their weights loaded."""
        shrunk = {
            index: replace(tensor, dims=shapes[index])
            for index in self.used & shapes.keys()
            if isinstance(tensor := self._values[index].content, schema.VulkanTensor) and tensor.dims != shapes[index]
        }
        # ExecuTorch resizes a result only when an argument changes, which a fixed size never does.
        if self._fixed and any(self._shrinks_by_itself(call, shrunk) for call in self.calls):
            for index, tensor in shrunk.items():
                self._values[index] = schema.VulkanValue(tensor)
        blank = schema.VulkanValue(schema.Nothing())
        self._values = [value if index in self.used else blank for index, value in enumerate(self._values)]
        floats = {index: self._float_twin(index) for index in sorted(self._carried_as_floats)}
        calls = [
            *(self._conversion(QUANTIZE, floats[index], index) for index in inputs if index in floats),
            *self.calls,
            *(self._conversion(DEQUANTIZE, index, floats[index]) for index in outputs if index in floats),
        ]
        return replace(
            self._graph,
            calls=tuple(calls),
            values=tuple(self._values),
            inputs=tuple(floats.get(index, index) for index in inputs),
            outputs=tuple(floats.get(index, index) for index in outputs),
        )

    def _added(self, value: schema.VulkanValue) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _float_twin(self, index: int) -> int:
        tensor = self._values[index].content
        assert isinstance(tensor, schema.VulkanTensor)
        twin = schema.VulkanTensor(FLOAT32, tensor.dims, NO_CONSTANT, OWN_MEMORY, _BUFFER, _WIDTH_PACKED, FLOAT32)
        return self._added(schema.VulkanValue(twin))

    def _conversion(self, operator: str, source: int, target: int) -> schema.VulkanCall:
        """With a scale of 1 and no zero point, so that each code keeps its number."""
        scale = schema.VulkanValue(schema.Real(1.0))
        zero_and_range = [schema.VulkanValue(schema.Integer(each)) for each in (0, -128, 127)]
        types = [schema.VulkanValue(schema.Nothing())] * (1 if operator == QUANTIZE else 2)  # the tensors tell them
        arguments = map(self._added, [scale, *zero_and_range, *types])
        return schema.VulkanCall(operator=operator, args=(source, *arguments, target))

    def _shrinks_by_itself(self, call: schema.VulkanCall, shrunk: Mapping[int, object]) -> bool:
        arguments = referenced(self._values, call.args[:-1])
        return arguments.isdisjoint(shrunk) and any(index in shrunk for index in self._results(call))

    def _results(self, call: schema.VulkanCall) -> Sequence[int]:
        return schema.unlisted(self._values, call.args[-1])
