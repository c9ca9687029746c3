"""The ATen operators that ExecuTorch's portable and optimised libraries have a CPU kernel for."""

from collections.abc import Iterator

from vkviz.executorch.releases import EVERY, Evidence, since
from vkviz.executorch.rules import Outcome, Sighting, declare
from vkviz_runtime.graph import Graph

_OUT_OVERLOADS = """
    _cdist_forward _fft_c2r _fft_r2c _log_softmax _native_batch_norm_legit _native_batch_norm_legit_no_training
    _pdist_forward _softmax _to_copy _upsample_bilinear2d_aa abs acos acosh add addmm alias_copy allclose amax amin any
    arange argmax argmin as_strided_copy asin asinh atan atan2 atanh avg_pool2d bitwise_not bmm cat ceil clamp clone
    constant_pad_nd convolution convolution_backward copy cos cosh cumsum detach_copy diagonal_copy div elu embedding
    empty erf exp expand_copy expm1 flip floor floor_divide full full_like gather gelu glu hardtanh index_put
    index_select isinf isnan leaky_relu lift_fresh_copy linear log log10 log1p log2 logical_and logical_not logical_or
    logical_xor logit masked_scatter masked_select max_pool2d_with_indices maximum mean minimum mm mul narrow_copy
    native_dropout native_group_norm native_layer_norm neg nonzero ones permute_copy pixel_shuffle pixel_unshuffle prod
    rand randn reciprocal reflection_pad1d reflection_pad2d reflection_pad3d relu repeat replication_pad1d
    replication_pad2d replication_pad3d roll round rsqrt scalar_tensor scatter_add select_scatter sigmoid sign sin sinh
    slice_scatter split_with_sizes_copy sqrt stack sub t_copy tan tanh tril trunc unfold_copy unsqueeze_copy var
    view_as_real_copy view_copy zeros
"""
_OTHER_OVERLOADS = """
    _local_scalar_dense _native_batch_norm_legit.no_stats_out add.Scalar_out allclose.Tensor any.all_out any.dims_out
    arange.start_out bitwise_and.Scalar_out bitwise_and.Tensor_out bitwise_or.Scalar_out bitwise_or.Tensor_out
    bitwise_xor.Scalar_out bitwise_xor.Tensor_out clamp.Tensor_out copy_ div.Scalar_mode_out div.Scalar_out div.out_mode
    eq.Scalar_out eq.Tensor_out fill.Scalar_out fill.Tensor_out fmod.Scalar_out fmod.Tensor_out ge.Scalar_out
    ge.Tensor_out gt.Scalar_out gt.Tensor_out index.Tensor_out index_put_ le.Scalar_out le.Tensor_out lt.Scalar_out
    lt.Tensor_out masked_fill.Scalar_out max.dim_max max.unary_out max_pool2d_with_indices_backward.grad_input
    mean.dtype_out min.dim_min min.unary_out mul.Scalar_out ne.Scalar_out ne.Tensor_out pow.Scalar_out
    pow.Tensor_Scalar_out pow.Tensor_Tensor_out prod.int_out remainder.Scalar_out remainder.Tensor_out
    repeat_interleave.Tensor_out rsub.Scalar_out scatter.src_out scatter.value_out select_copy.int_out
    slice_copy.Tensor_out split_copy.Tensor_out squeeze_copy.dim_out squeeze_copy.dims_out sub.Scalar_out
    sum.IntList_out sym_numel sym_size.int topk.values transpose_copy.int_out unbind_copy.int_out
    upsample_bilinear2d.vec_out upsample_nearest2d.vec_out var.correction_out where.self_out
"""
_ADDED = {
    "1.1": """
        bitwise_left_shift.Tensor_Scalar_out bitwise_left_shift.Tensor_out bitwise_right_shift.Tensor_Scalar_out
        bitwise_right_shift.Tensor_out grid_sampler_2d.out
    """,
    "1.2": "_conj_physical.out",
    "1.3": "_adaptive_avg_pool2d.out var_mean.correction_out",
    "1.6": "_upsample_bicubic2d_aa.out bucketize.Scalar_out bucketize.Tensor_out cummin.out",
    "1.7": "_embedding_bag.out avg_pool1d.out avg_pool3d.out sort.values sort.values_stable",
}
_KERNELS = {
    **{f"aten::{name}.out": EVERY for name in _OUT_OVERLOADS.split()},
    **{f"aten::{name}": EVERY for name in _OTHER_OVERLOADS.split()},
    **{f"aten::{name}": since(first) for first, names in _ADDED.items() for name in names.split()},
}
_MISSING = declare("Missing in the CPU libraries: a kernel such as `sort` before 1.7", Outcome.ABORTS, None)


def missing_kernels(graph: Graph) -> Iterator[Sighting]:
    """Other namespaces come from libraries that the app chooses, and are not judged."""
    for node in graph.nodes:
        if node.op.startswith("aten::") and (having := _KERNELS.get(node.op, frozenset())) != EVERY:
            reason = "it runs on the CPU, and none of ExecuTorch's kernel libraries has it"
            advice = "writing it with other operators, unless your app registers a kernel for it."
            yield Sighting(_MISSING(reason, advice, Evidence(EVERY - having, having)), node.name, node.op)
