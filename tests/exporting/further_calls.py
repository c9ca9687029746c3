"""Example calls of the overloads for which PyTorch's own tests have none."""

import itertools
import math
import sys

import torch
from torch import rand, randn

LIMITS = (0.0, sys.float_info.max), (None, 0.5), (-1, None), (-math.inf, 0.25), (1.0, -1.0)


def convolutions():
    """Each gives [1, 6, 5, 4]."""
    yield randn(1, 4, 5, 7), randn(6, 2, 3, 3), randn(6), [1, 2], [1, 1], [1, 1], False, [0, 0], 2
    yield randn(1, 3, 3, 2), randn(3, 6, 3, 3), None, [2, 2], [1, 1], [1, 1], True, [0, 1], 1


def of_the_vulkan_exporter():
    for convolution in convolutions():
        for limits in LIMITS:
            yield "conv_with_clamp", *convolution, *limits
        residuals = (None, None), (randn(1, 6, 5, 4), None), (randn(1, 6, 5, 4), randn(6, 1, 1))
        combinations = ("add", 1), ("sub", 2.5), ("mul", 1)
        activations = ("none", 0.0, 0.0), ("relu", 0.0, 0.0), ("clamp", -math.inf, 0.5), ("leaky_relu", 0.2, 0.0)
        for epilogue in itertools.product(residuals, combinations, activations):
            yield "conv2d.with_epilogue", *convolution, *itertools.chain(*epilogue)
        for by in ("add", "sub", "mul", "div"):
            yield f"conv_with_binary_{by}", *convolution, 1 + rand(6, 1, 4)
    for by, limits in itertools.product(("add", "sub", "mul", "div"), LIMITS):
        yield f"binary_{by}_with_clamp", randn(3, 5), 0.5 + rand(5), *limits
        yield f"clamp_with_binary_{by}", randn(3, 5), *limits, 0.5 + rand(5)
    yield "swiglu", 4 * randn(2, 3, 5), randn(2, 3, 5)
    yield "rms_norm", randn(2, 3, 5), randn(5), 0.1
    yield "grid_priors", randn(1, 2, 3, 5), 8, 0.5
    for height, width in ((5, 7), (1, 4)):
        yield "warp", randn(2, 3, height, width), 3 * randn(2, 2, height, width)
        yield (
            "warp_blend",
            rand(2, 3, 5, 7),
            2 * rand(2, 3, 5, 7),
            2 * randn(2, 4, height, width),
            randn(2, 1, height, width),
        )
    q, k, v = randn(1, 2, 3, 8), randn(1, 2, 5, 8), randn(1, 2, 5, 8)
    yield "sdpa", q, k, v
    yield "sdpa", q, k, v, torch.full((3, 5), -math.inf).triu(2), 0.3
    yield "apply_rotary_emb", randn(1, 3, 4, 8), randn(1, 3, 2, 8), randn(3, 4), randn(3, 4)
    for columns in (8, 4):
        yield "apply_rotary_emb_hf", randn(1, 3, 4, 8), randn(1, 3, 2, 8), randn(9, columns), randn(9, columns), 2
    yield "apply_rotary_emb_interleaved", randn(2, 3, 8), randn(1, 3, 4, 2)
    yield "fused_ce", randn(5, 7), torch.tensor([0, -100, 6, 3, -1]), 3.0
    yield "linear_dW", randn(2, 3, 5), randn(2, 3, 7)
    yield "adamw_step", randn(3, 5), randn(3, 5), rand(3, 5), randn(3, 5), 0.1, 0.9, 0.95, 1e-3, 0.2, 0.19, 0.0975
    codes = torch.randint(256, (6, 8), dtype=torch.uint8)
    yield "linear_q4gsw", randn(3, 16), codes, rand(2, 6), 8, randn(6)
    yield "linear_q4gsw", randn(3, 16), codes, rand(2, 8), 8, randn(8)  # since 1.7, padded to four outputs
    for is_linear_weight in (False, True):
        yield "embedding_q4gsw", codes, rand(6, 2), 8, torch.tensor([[5, 0, 2]]), is_linear_weight


def of_aten():
    x, whole, image = randn(3, 4), torch.randint(1, 6, (3, 4)), randn(1, 2, 5, 7)
    for name in ("and", "or", "xor"):
        yield from ((f"__{name}__.Scalar", whole, 3), (f"__{name}__.Tensor", whole, whole[0]))
        yield from ((f"bitwise_{name}.Scalar", whole, 3), (f"bitwise_{name}.Scalar_Tensor", 3, whole))
    yield from (("__iand__.Scalar", whole, 3), ("__ior__.Scalar", whole, 3), ("__ior__.Tensor", whole, whole[0]))
    for side in ("left", "right"):
        yield from ((f"__{side[0]}shift__.Scalar", whole, 1), (f"__{side[0]}shift__.Tensor", whole, whole[0]))
        yield from (
            (f"bitwise_{side}_shift.Tensor_Scalar", whole, 1),
            (f"bitwise_{side}_shift.Scalar_Tensor", 40, whole),
        )
    for name, operand in itertools.product(
        ("floor_divide", "fmod", "remainder", "multiply", "true_divide"), (5 * x, -whole)
    ):
        yield f"{name}.Scalar", operand, 2
    yield from (("remainder.Scalar_Tensor", -7, whole), ("pow.Scalar", 2, x), ("multiply.Tensor", x, x[0]))
    yield from (("clip", x, -0.5, 0.2), ("clip.Tensor", x, x[0], None), ("clamp_max", x, 0.3), ("special_erf", x))
    yield from (
        ("where.Scalar", x > 0, 1.5, 2),
        ("where.ScalarOther", x > 0, x, 2),
        ("bucketize.Scalar", 3, torch.arange(6)),
    )
    yield from (("norm.Scalar", x, 3), ("fill.Tensor", x, x[0, 0]), ("zero", x), ("numpy_T", x), ("to.other", x, whole))
    yield from (
        ("concat", [x, x], 1),
        ("concatenate", [x, x]),
        ("split.sizes", x, [1, 3], 1),
        ("meshgrid", [x[0], x[:, 0]]),
    )
    yield from (("swapaxes", x, 0, 1), ("swapdims", x, 0, -1), ("moveaxis.int", image, 1, 3), ("sym_size.int", x, 1))
    yield from (
        ("moveaxis.intlist", image, [0, 1], [2, 0]),
        ("sym_numel", x),
        ("slice_scatter", x, x[:, :2], 1, 0, 4, 2),
    )
    yield from (("index.Tensor", image, [None, None, whole - 2]), ("index_add", x, 0, torch.tensor([2, 0, 2]), x))
    yield from (("scatter.value", x, 1, whole[:, :1] % 4, 2.5), ("max_pool2d", image, [2, 2], [], [1, 1]))
    yield from (("_weight_norm", x, rand(3, 1), 0), ("affine_grid_generator", randn(1, 2, 3), [1, 2, 5, 7], False))
    yield "_upsample_bicubic2d_aa.vec", image, [3, 4], False, None
    for name in ("hann", "hamming", "blackman"):
        yield from ((f"{name}_window", 6), (f"{name}_window", 1), (f"{name}_window.periodic", 7, False))
    yield "hamming_window.periodic_alpha_beta", 7, True, 0.6, 0.3
    for mode, ends in itertools.product((0, 1), (False, True)):
        yield "_embedding_bag", x, whole[0] % 3, torch.tensor([0, 1, 1, 4]), False, mode, False, None, ends, 1


def further_calls():
    """Those that the installed releases define."""
    for namespace, calls in ((torch.ops.et_vk, of_the_vulkan_exporter()), (torch.ops.aten, of_aten())):
        for name, *arguments in calls:
            name, _, overload = name.partition(".")
            if hasattr(namespace, name):
                yield getattr(getattr(namespace, name), overload or "default"), tuple(arguments)
