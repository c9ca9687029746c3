"""Calls of the Vulkan exporter's own float operators, for those that the installed release defines."""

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


def by_name():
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


def fused_calls():
    for name, *arguments in by_name():
        name, _, overload = name.partition(".")
        if hasattr(torch.ops.et_vk, name):
            yield getattr(getattr(torch.ops.et_vk, name), overload or "default"), tuple(arguments)
