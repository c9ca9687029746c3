"""The graph inside a Vulkan delegate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vkviz.formats.aten import AtenName
from vkviz.formats.draft import Draft
from vkviz.formats.pte import schema
from vkviz.formats.pte.container import Container
from vkviz.formats.pte.flatbuffer import decode
from vkviz.formats.pte.stated import Crossing, StatedCall, StatedDelegate, StatedSize, StatedTensor
from vkviz.formats.stored import FileType, numbered_type, part_type
from vkviz_runtime.graph import Format, Ref
from vkviz_runtime.tensor import Block, DType, Layout, Packing, Storage
from vkviz_runtime.tensor.layout import Side

BACKEND = "VulkanBackend"
PREPACK = "et_vk.prepack.default"
QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"

DATA_TYPES = dict(enumerate(["bool", "uint8", "int8", "int32", "float16", "float32", "float64", "int64"]))
STORAGES = {**dict(enumerate(Storage)), schema.UNSET_CHOICE: Storage.TEXTURE3D}
_W, _H, _C = (packing.axis for packing in Packing)
PACKINGS = dict(enumerate(Packing))
_LEFT_OPEN = 9
# The int8 layouts. Each has its packing, the axis of a second side, and the order of its blocks in a buffer.
INT8_PACKINGS = {
    3: (Packing.CHANNELS, _W, ()),  # 4W4C
    4: (Packing.WIDTH, _H, ()),  # 4H4W
    5: (Packing.WIDTH, None, ()),  # 4W
    6: (Packing.CHANNELS, None, ()),  # 4C
    8: (Packing.CHANNELS, None, (_W, _C)),  # 4C1W
    _LEFT_OPEN: (Packing.CHANNELS, None, (_W, _C)),  # 4C1W, unless a convolution asks for another
}


class VulkanDelegate:
    def __init__(self, container: Container, where: schema.BlobPlace, draft: Draft, place: str) -> None:
        self._place = place
        self._container = container
        self._draft = draft
        blob, self._raw_data = container.vulkan_blob(where)
        self.graph = decode(schema.VulkanGraph, blob.file.bytes, blob.span)
        self._known: dict[int, Any] = {}
        self._nodes: list[str] = []
        self._uploads: list[Crossing] = []
        self._downloads: list[Crossing] = []
        self.stand_in: str | None = None  # the node that was added in place of its calls

    def input_formats(self) -> list[Format]:
        return [self._format(index) for index in self.graph.inputs]

    def add_nodes(self, inputs: Sequence[Any], instruction: int, dim_orders: Sequence[tuple[int, ...]]) -> list[Any]:
        """Returns the delegate's outputs. `dim_orders` are the method's, for the inputs and then the outputs."""
        self._known.update(zip(self.graph.inputs, inputs, strict=True))
        self._uploads = self._crossings(self.graph.inputs, dim_orders[: len(inputs)])
        uploads: dict[Ref, Ref] = {}
        for number, call in enumerate(self.graph.calls):
            arguments, results = [self._argument(index) for index in call.args[:-1]], self._results(call)
            name = AtenName.parse(call.operator)
            self._nodes.append(self._draft.new_name(name.stem))
            refs = self._draft.node(
                self._nodes[-1],
                call.operator,
                name.translator(arguments, {}, self._types(call.args[:-1]), self._types(results)),
                arguments,
                [self._format(index) for index in results],
                place=self._place,
                position=(instruction, number),
            )
            for index, ref in zip(results, refs, strict=True):
                if index in self._known:  # with `alias_buffer_mutations`, a buffer's new content is written over it
                    self._draft.overwrite(self._known[index], ref)
                self._known[index] = ref
                if not isinstance(self.graph.values[index].content, schema.VulkanTensor):
                    self._draft.symbolic.add(ref.value)
            if call.operator == PREPACK and isinstance(arguments[0], Ref):
                uploads[refs[0]] = arguments[0]
        for uploaded, constant in uploads.items():
            if self._draft.name_of(uploaded) != uploaded.value:  # it is uploaded once, so a change lasts: it is state
                self._draft.overwrite(constant, uploaded)
        self._downloads = self._crossings(self.graph.outputs, dim_orders[len(inputs) :])
        return [self._argument(index) for index in self.graph.outputs]

    def stated(self) -> StatedDelegate:
        def listed(indices: Sequence[int]) -> list[Any]:
            return [self._stated(index) for index in indices]

        nodes = [self.stand_in] * len(self.graph.calls) if self.stand_in else self._nodes
        calls = [
            StatedCall(node, call.operator, listed(call.args[:-1]), listed(self._results(call)))
            for node, call in zip(nodes, self.graph.calls, strict=True)
        ]
        inputs, outputs = listed(self.graph.inputs), listed(self.graph.outputs)
        return StatedDelegate(self._place, inputs, calls, outputs, self.stand_in, self._uploads, self._downloads)

    def _crossings(self, indices: Sequence[int], dim_orders: Sequence[tuple[int, ...]]) -> list[Crossing]:
        crossings = []
        for index, dim_order in zip(indices, dim_orders, strict=True):
            tensor = self.graph.values[index].content
            if isinstance(tensor, schema.VulkanTensor) and tensor.constant < 0:
                number = tensor.data_type if tensor.staging_type == schema.SAME_AS_TYPE else tensor.staging_type
                crossings.append(Crossing(self._stated(index), part_type(numbered_type(DATA_TYPES, number)), dim_order))
        return crossings

    def _stated(self, index: int) -> Any:
        known = self._known.get(index)
        name = self._draft.name_of(known) if isinstance(known, Ref) else f"value {index}"
        match self.graph.values[index].content:
            case schema.Nothing() | None:
                return None
            case schema.ValueList(indices):
                return [self._stated(item) for item in indices]
            case schema.SymbolicInteger():
                return StatedSize(name)
            case schema.VulkanTensor() as tensor:
                is_constant = tensor.constant >= 0
                shared = None if is_constant or tensor.memory_object < 0 else tensor.memory_object
                dtype, layout = part_type(_type_of(tensor)), _layout_of(tensor)
                return StatedTensor(
                    name, tensor.dims, dtype, layout, is_constant, shared, index, _other_layouts(tensor)
                )
            case content:
                return content.value

    def _types(self, args: Sequence[int]) -> list[FileType]:
        tensors = schema.contents(self.graph.values, args)
        return [_type_of(each) for each in tensors if isinstance(each, schema.VulkanTensor)]

    def _results(self, call: schema.VulkanCall) -> Sequence[int]:
        return schema.unlisted(self.graph.values, call.args[-1])

    def _argument(self, index: int, in_list: bool = False) -> Any:
        content = self.graph.values[index].content
        if index in self._known:
            known = self._known[index]
            # ExecuTorch 1.0 passes a tensor of one element, such as a position, straight in as a symbolic int.
            is_number = isinstance(known, Ref) and isinstance(content, schema.SymbolicInteger)
            return Ref(known.value, as_list=False) if is_number else known
        match content:
            case schema.Nothing() | None:
                return None
            case schema.ValueList(indices):
                if in_list:
                    raise ValueError("a list of values holds another")
                return [self._argument(item, in_list=True) for item in indices]
            case schema.VulkanTensor() as tensor:
                self._known[index] = self._constant(index, tensor)
                return self._known[index]
            case _:
                return content.value

    def _constant(self, index: int, tensor: schema.VulkanTensor) -> Ref:
        if tensor.constant < 0:
            raise ValueError(f"value {index} of a Vulkan delegate is read before it is written")
        where = self.graph.constants[tensor.constant]
        if where.key:
            return self._draft.constant(self._container.named_weight(where.key, _type_of(tensor), tensor.dims))
        return self._draft.constant(self._raw_data.part(where.offset, where.size).weight(_type_of(tensor), tensor.dims))

    def _format(self, index: int) -> Format:
        tensor = self.graph.values[index].content
        if not isinstance(tensor, schema.VulkanTensor):
            return Format(DType.INT64)
        shared = f"{self._place}, object {tensor.memory_object}" if tensor.memory_object >= 0 else None
        return Format(part_type(_type_of(tensor)), _layout_of(tensor), shared)


def _layout_of(tensor: schema.VulkanTensor) -> Layout:
    storage = STORAGES[tensor.storage]
    if tensor.packing in INT8_PACKINGS:
        packing, outer, order = INT8_PACKINGS[tensor.packing]
        if outer is not None:
            return Layout(storage, packing, Block((Side(packing.axis, 4), Side(outer, 4))))
        length = 4 if storage is Storage.BUFFER else 16  # an int32, or a texel of four
        return Layout(storage, packing, Block((Side(packing.axis, length),), order))
    # Left open, ExecuTorch packs the channels if there are several.
    has_channels = len(tensor.dims) >= 3 and tensor.dims[-3] != 1
    packing = PACKINGS.get(tensor.packing, Packing.CHANNELS if has_channels else Packing.WIDTH)
    return Layout(storage, packing)


def _other_layouts(tensor: schema.VulkanTensor) -> tuple[Layout, ...]:
    packings = INT8_PACKINGS if tensor.packing == _LEFT_OPEN else ()
    layouts = (_layout_of(replace(tensor, packing=each)) for each in packings)
    return tuple(each for each in layouts if each != _layout_of(tensor))


def _type_of(tensor: schema.VulkanTensor) -> FileType:
    return numbered_type(DATA_TYPES, tensor.data_type)
