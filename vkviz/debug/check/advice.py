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
_EDGE_OPERATOR = re.compile(r"(aten|dim_order_ops)\.\w+\.\w+", re.ASCII)


def blocklist_advice(op: str) -> str:
    """How to keep an operator, spelled as in a Vulkan delegate, on the CPU."""
    entries = _MADE_FROM.get(op, (op,))
    if not all(map(_EDGE_OPERATOR.fullmatch, entries)):  # a fused pattern is delegated before the blocklist is read
        return 'keep its module on the CPU: export with VulkanPartitioner(nn_module_blocklist=["ClassName"]).'
    listed = ", ".join(f"exir_ops.edge.{entry}" for entry in entries)
    return (
        f"keep it on the CPU: export with VulkanPartitioner(operator_blocklist=[{listed}]), "
        "where exir_ops is executorch.exir.dialects._ops.ops."
    )
