"""What to change in an ExecuTorch export."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from vkviz.formats.pte import is_pte
from vkviz.formats.pte.delegate import PREPACK
from vkviz_runtime.graph import Graph, Node

OWN_MEMORY = 'give each tensor memory of its own: export with VulkanPartitioner({"skip_memory_planning": True}).'
FIXED_SHAPES = "an export with fixed shapes"
FOLDED_PROGRAM = "`constant_prop_pass(program)`, from executorch.exir.passes.constant_prop_pass"
WITHOUT_HALF = "an export without force_fp16"
BOOLS_ON_CPU = 'VulkanPartitioner({"skip_bool_tensors": True}) keeps bools on the CPU.'

_CONVOLUTION = "aten.convolution.default"
_EPILOGUE = "et_vk.conv2d.with_epilogue"
_TRANSITION = "aten.clone.default"  # from one layout to another
# The exporter makes these after it has partitioned the model, so its blocklist never sees them.
_MADE_FROM = {
    "aten.linear.default": ("aten.addmm.default", "aten.mm.default"),
    "et_vk.conv_with_clamp.default": (_CONVOLUTION,),
    _EPILOGUE: (_CONVOLUTION,),
    "aten.max_pool2d.default": ("aten.max_pool2d_with_indices.default",),
    "aten.squeeze_copy.dims": ("aten.squeeze_copy.dims", "aten.view_copy.default"),
    "aten.unsqueeze_copy.default": ("aten.unsqueeze_copy.default", "aten.view_copy.default"),
    **{f"et_vk.binary_{by}_with_clamp.default": (f"aten.{by}.Tensor",) for by in ("add", "sub", "mul", "div")},
}
# to_edge_transform_and_lower keeps these whole for the delegate, and fails if they are then left out of it.
_KEPT_WHOLE = {"aten.hardswish.default", "aten.pixel_shuffle.default", "aten.upsample_nearest2d.vec"}
_EDGE_OPERATOR = re.compile(r"(aten|dim_order_ops)\.\w+\.\w+", re.ASCII)
_QUANTISED = re.compile(r"quantized_decomposed\.|torchao\.|aten\._weight_int8pack_mm|et_vk\.(\w+_)?(d?q[48]|qcs)")

# force_fp16 holds for a whole delegate, so a second partitioner takes what the first is told to leave.
_IN_TWO_PRECISIONS = """\
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import to_edge_transform_and_lower
{choosing}
half = VulkanPartitioner({{"force_fp16": True}}, {blocklist})
lowered = to_edge_transform_and_lower(program, partitioner=[half, VulkanPartitioner()])
"""
_BY_NAME = """
# `program` is torch.export's, of the model in float32. The blocklist goes by module, so give these nodes one.
kept = {kept}
for node in program.graph.nodes:
    if node.name in kept:
        node.meta["nn_module_stack"] = {{**node.meta.get("nn_module_stack", {{}}), "kept": ("", "KeptInFloat32")}}"""
_BY_OPERATOR = """\
from executorch.exir.dialects._ops import ops as exir_ops

# `program` is torch.export's, of the model in float32. This keeps every call of these operators;
# open the .pt2 in float16 for code that keeps single nodes.
kept = {kept}"""


def smaller_textures(limit: int) -> str:
    """The exporter chooses the layouts, and takes storage_type_override only as a hint."""
    return f'an export with VulkanPartitioner({{"texture_limits": {(limit,) * 3}}})'


def keeping_on_cpu(graph: Graph, node: Node) -> str:
    """How to take a call out of its Vulkan delegate, in a way that does not lead to another fault."""
    makers = [graph.producers[name] for name in node.reads if name in graph.producers]
    if _QUANTISED.match(node.op) or any("dequantize_per_channel" in each.op for each in makers):
        # The partitioner delegates a layer's dequantisation whatever the blocklists say, and the runtime lacks it.
        return "leaving this layer out of the quantiser, or int8 weights alone, from VulkanQuantizer and in float32."
    steps = [_blocking(graph, node)]
    if _cuts_a_size_off(graph, node):
        steps.append(f"That takes {FIXED_SHAPES}, as a dynamic size cannot leave or enter a delegate.")
    if any(each.op == PREPACK and _has_dims(graph, each.reads[0]) for each in makers if each.reads):
        steps.append(f"Lower {FOLDED_PROGRAM}, so that no delegate has to hand it a constant.")
    return " ".join(steps)


def keeping_float32(graph: Graph, nodes: Sequence[Node]) -> str:
    """Python that lowers the model to Vulkan with these nodes in float32. Empty if the file does not tell enough."""
    if graph.path and graph.path.suffix.lower() == ".pt2" and not any(node.within for node in nodes):
        choosing = _BY_NAME.format(kept=_python_list(repr(node.name) for node in nodes))
        blocklist = 'nn_module_blocklist=["KeptInFloat32"]'
    elif is_pte(graph):
        ops = dict.fromkeys(entry for node in nodes for entry in _MADE_FROM.get(node.op, (node.op,)))
        plain = [op for op in ops if _EDGE_OPERATOR.fullmatch(op)]
        choosing = _BY_OPERATOR.format(kept=_python_list(f"exir_ops.edge.{op}" for op in plain))
        blocklist = "operator_blocklist=kept"
        if fused := [op for op in ops if op not in plain]:
            choosing += f"\nmodules = []  # to fill in: the class names of the modules that hold {fused!r}"
            blocklist += ", nn_module_blocklist=modules"
    else:
        return ""
    if graph.dims:
        choosing += "\n# A dynamic size cannot pass between delegates: run `vkviz check` on the result."
    return _IN_TWO_PRECISIONS.format(choosing=choosing, blocklist=blocklist)


def _python_list(items: Iterable[str]) -> str:
    return textwrap.fill(f"[{', '.join(items)}]", 100, subsequent_indent="    ", break_long_words=False)


def _blocking(graph: Graph, node: Node) -> str:
    entries = _MADE_FROM.get(node.op, (node.op,))
    if _feeds_a_fused_pattern(graph, node) or not all(map(_EDGE_OPERATOR.fullmatch, entries)):
        return 'keep its module on the CPU: export with VulkanPartitioner(nn_module_blocklist=["ClassName"]).'
    listed = ", ".join(f"exir_ops.edge.{entry}" for entry in entries)
    options = '{"skip_fusion_patterns": ["conv2d_with_epilogue"]}, ' if node.op == _EPILOGUE else ""
    partitioner = f"VulkanPartitioner({options}operator_blocklist=[{listed}])"
    how = f"to_edge(program).to_backend({partitioner})" if node.op in _KEPT_WHOLE else partitioner
    return f"keep it on the CPU: export with {how}, where exir_ops is executorch.exir.dialects._ops.ops."


def _has_dims(graph: Graph, constant: str) -> bool:
    return constant in graph.constants and graph.constants[constant].spec.rank > 0


def _feeds_a_fused_pattern(graph: Graph, node: Node) -> bool:
    """The partitioner takes a rotary embedding, with the nodes that feed it, before it reads the operator blocklist."""
    readers = _readers(graph, [node])
    readers += _readers(graph, [each for each in readers if each.op == _TRANSITION])
    return any(each.op.startswith("et_vk.apply_rotary_emb") for each in readers)


def _readers(graph: Graph, nodes: list[Node]) -> list[Node]:
    return [reader for node in nodes for value in node.outputs for reader in graph.consumers.get(value, ())]


def _cuts_a_size_off(graph: Graph, node: Node) -> bool:
    """Whether a size would be needed on the CPU, or in the delegates on both sides of it."""
    if not graph.symbolic.isdisjoint(node.reads):
        return True
    after = set(graph.downstream(node.outputs) if graph.symbolic else ())
    sides = ({each in after for each in graph.consumers.get(size, ())} for size in graph.symbolic)
    return any(len(each) == 2 for each in sides)
