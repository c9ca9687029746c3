"""What to change in an ExecuTorch export."""

import re

# The exporter makes these after it has partitioned the model, so its blocklist never sees them.
_MADE_FROM = {
    "aten.linear.default": ("aten.addmm.default", "aten.mm.default"),
    "et_vk.conv_with_clamp.default": ("aten.convolution.default",),
    "aten.max_pool2d.default": ("aten.max_pool2d_with_indices.default",),
    "aten.squeeze_copy.dims": ("aten.squeeze_copy.dims", "aten.view_copy.default"),
    "aten.unsqueeze_copy.default": ("aten.unsqueeze_copy.default", "aten.view_copy.default"),
}
# to_edge_transform_and_lower keeps these whole for the delegate, and fails if they are then left out of it.
_KEPT_WHOLE = {"aten.hardswish.default", "aten.pixel_shuffle.default", "aten.upsample_nearest2d.vec"}
_EDGE_OPERATOR = re.compile(r"(aten|dim_order_ops)\.\w+\.\w+", re.ASCII)


def blocklist_advice(op: str) -> str:
    """How to keep an operator, spelled as in a Vulkan delegate, on the CPU."""
    entries = _MADE_FROM.get(op, (op,))
    if not all(map(_EDGE_OPERATOR.fullmatch, entries)):  # a fused pattern is delegated before the blocklist is read
        return 'keep its module on the CPU: export with VulkanPartitioner(nn_module_blocklist=["ClassName"]).'
    listed = ", ".join(f"exir_ops.edge.{entry}" for entry in entries)
    partitioner = f"VulkanPartitioner(operator_blocklist=[{listed}])"
    how = f"to_edge(program).to_backend({partitioner})" if op in _KEPT_WHOLE else partitioner
    return f"keep it on the CPU: export with {how}, where exir_ops is executorch.exir.dialects._ops.ops."
