"""Models that call many operators side by side, to check the ATen table against PyTorch itself."""

import executorch.backends.vulkan.custom_ops_lib
import executorch.exir.passes._quant_patterns_and_replacements
import executorch.extension.llm.custom_ops.custom_ops  # noqa: F401
import torch
from architectures import Net
from torch import nn
from torch.nn import functional as fn

decomposed, et_vk, torchao = torch.ops.quantized_decomposed, torch.ops.et_vk, torch.ops.torchao


def functions(_, x, y):
    unit, positive, whole, flag = x.tanh(), x.abs() + 1, (x * 5).long(), x > 0
    names = (
        "abs neg sign square floor ceil trunc round exp exp2 expm1 erf sin cos tan atan sinh cosh tanh asinh sigmoid"
    )
    layers = (
        "relu relu6 elu selu celu gelu silu mish softplus softsign hardsigmoid hardswish hardtanh hardshrink leaky_relu"
    )
    return (
        *(getattr(torch, name)(x) for name in names.split()),
        *(getattr(fn, name)(3 * x) for name in [*layers.split(), "softshrink", "logsigmoid"]),
        *(
            getattr(torch, name)(positive)
            for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "acosh")
        ),
        *(
            unit.asin(),
            unit.acos(),
            unit.atanh(),
            torch.atan2(x, y),
            fn.gelu(x, approximate="tanh"),
            fn.threshold(x, 0.3, 7),
        ),
        *(x % y, x.fmod(y), whole % -3, whole // 4, whole / 4, 2 - x, 2**x, x**3, whole**2, x.lerp(y, 0.3)),
        *(
            x.clamp(-0.5, 1),
            x.clamp(min=0.2),
            x.clamp(max=y),
            whole.clamp(-2, 2.5),
            x.maximum(y),
            x.addcmul(x, y, value=2),
        ),
        *(x == y, x != 0, x < y, x <= 0.5, x >= y, ~flag, ~whole, flag & (y > 0), flag | (y > 0), whole ^ 5),
        *(flag.logical_not(), x.logical_and(flag), flag.logical_xor(y > 0), x.log().isnan(), x.log().nan_to_num(2)),
        *(torch.where(flag, x, 0.5), x.masked_fill(flag, -9), flag.to(x.dtype), whole.to(torch.int32), whole.bool()),
    )


def reductions(_, x, y):
    return (
        *(
            x.sum(),
            x.sum((0, 2), keepdim=True),
            x.mean(),
            x.mean(-1),
            x.prod(1),
            (x > 0).sum(1),
            x.amax(1),
            x.amin((0, 1)),
        ),
        *(x.max(), *x.max(2), *x.min(0, keepdim=True), x.argmax(), x.argmin(1), (x > 1).any(), (x > -1).all(2)),
        *(x.var(), x.var(1, correction=0), x.std((0, 2), keepdim=True), x.logsumexp(1), x.norm(dim=1), x.norm(1, 2)),
        *(x.cumsum(1), (x > 0).cumsum(-1), *x.topk(2, 1), *x.topk(3, largest=False), *x.sort(1, descending=True)),
        *(x.argsort(), x.diff(dim=1), torch.einsum("abc,dc->adb", x, y), x @ y[0], y[:, 0].outer(y[0])),
        *(
            torch.addmm(y[:, :1], y, x[0, :4].reshape(7, 4), beta=0.5, alpha=2),
            torch.baddbmm(x[..., :1], x, x.mT, beta=3),
        ),
    )


def movement(_, x, y):
    rows, picks = torch.tensor([2, 0, -1]), y.argsort()[:, :3]
    return (
        *(
            x.permute(2, 0, 1),
            x.movedim(0, -1),
            y.t(),
            x.flip(0, 2),
            x.roll((1, -9), (0, 2)),
            x.roll(4),
            x.narrow(2, -5, 3),
        ),
        *(
            x[1],
            x[:, ::2, 1:-1],
            x[..., None, :].expand(-1, -1, 2, -1),
            x.repeat(2, 1, 1, 2),
            x.repeat_interleave(2, 1),
        ),
        *(x.diagonal(1, 1, 2), x.unfold(2, 3, 2), x.unflatten(0, (1, -1)).squeeze(), *x.unbind(0), *x.chunk(3, 2)),
        *(torch.stack([y, -y], -1), x.triu(1), x.tril(-1), *torch.meshgrid(y[0], y[:, 0], indexing="xy")),
        *(
            fn.pad(x, (1, -2, 0, 3), value=2),
            *(fn.pad(x, (2, 3), mode) for mode in ("reflect", "replicate", "circular")),
        ),
        *(x[rows], x[rows, :, rows], x[:, rows[:, None], rows], x.index_select(2, rows[:2]), y.gather(1, picks)),
        *(
            y.scatter(1, picks, y * 2),
            y.scatter(1, picks, 5.0),
            y.scatter_add(1, picks // 2, y),
            y.index_add(0, rows[:2] * 0, y[:2]),
        ),
        *(y.index_copy(0, rows[:2], y[2:]), y.index_put((rows,), y[0], accumulate=True), fn.one_hot(picks, 7)),
        *(
            torch.ones_like(y),
            y.new_zeros(2, 3),
            torch.full((2,), 7),
            torch.arange(2, 9, 3),
            torch.linspace(0, 1, 5),
            torch.eye(3),
        ),
    )


def in_place(_, x, y):
    a, b = x * 1, y * 1
    row, before = a[1], a.sum()
    a[:, 1:3] = 0
    a[0, :, ::2] += 5
    a.transpose(0, 2)[4].mul_(-2)
    a.view(-1)[7:11].relu_()
    first, second = b.chunk(2, 1)
    second.sigmoid_()
    b[b > 0.6] = 9
    b.diagonal().fill_(3)
    first.copy_(first.flip(0))
    return a, row + 0, before, b, second * 1


def images(net, x, grid):
    sizes = [{"size": (11, 4)}, {"scale_factor": 1.7}]
    return (
        *(
            fn.interpolate(x, **size, mode=mode)
            for size in sizes
            for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
        ),
        *(fn.interpolate(x, (9, 13), mode="bilinear", align_corners=True), fn.interpolate(x[0], 4, mode="linear")),
        *(
            fn.grid_sample(x, grid, mode, edge, align)
            for mode, edge, align in [
                ("bilinear", "zeros", False),
                ("nearest", "border", True),
                ("bilinear", "reflection", True),
                ("bicubic", "reflection", False),
            ]
        ),
        *(
            *fn.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            fn.max_pool2d(x, 2, 1, dilation=2),
            fn.max_pool1d(x[0], 2),
        ),
        *(
            fn.avg_pool2d(x, 3, 2, 1, True),
            fn.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            fn.avg_pool2d(x, 2, divisor_override=3),
        ),
        *(
            fn.adaptive_avg_pool2d(x, (4, 5)),
            fn.adaptive_max_pool2d(x, (4, 3)),
            fn.pixel_unshuffle(x, 2),
            fn.pixel_shuffle(x, 2),
        ),
        *(
            net.same(x),
            net.grouped(x),
            net.doubling(x),
            net.up(x),
            net.volume(x[None]),
            net.rms(x),
            net.plane(x),
            fn.instance_norm(x),
        ),
    )


def quantisation(net, x, ids):
    codes = decomposed.quantize_per_tensor(x, 0.02, 3, -128, 127, torch.int8)
    by_channel = decomposed.quantize_per_channel(x, net.scales, net.zeros, 0, 0, 255, torch.uint8)
    token = decomposed.choose_qparams_per_token_asymmetric(x, torch.int8)
    by_token = decomposed.quantize_per_token(x, *token, -128, 127, torch.int8)
    whole = decomposed.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8)
    results = [
        decomposed.dequantize_per_tensor(codes, 0.02, 3, -128, 127, torch.int8),
        decomposed.dequantize_per_channel(by_channel, net.scales, net.zeros, 0, 0, 255, torch.uint8),
        decomposed.dequantize_per_token(by_token, *token, -128, 127, torch.int8, torch.float32),
        decomposed.quantize_per_tensor.tensor(x, *whole, -128, 127, torch.int8),
        decomposed.embedding_4bit.dtype(net.packed, net.groups, None, -8, 7, ids, dtype=torch.float32),
    ]
    for mapping in ("ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"):
        chosen = torchao.choose_qparams_affine(x, mapping, [1, 8], torch.int8, -7, 7, None, torch.float32, torch.int32)
        blocks = torchao.quantize_affine(x, [1, 8], *chosen, torch.int8, -7, 7)
        results += [*chosen, torchao.dequantize_affine(blocks, [1, 8], *chosen, torch.int8, -7, 7)]
    return tuple(results)


def cached(net, q, k):
    torch.ops.llama.update_cache(k, net.keys, 2)
    torch.ops.llama.update_cache(-k, net.values, 2)
    return torch.ops.llama.custom_sdpa(q, net.keys, net.values, 2, None, 0.0, True), et_vk.apply_rotary_emb_interleaved(
        q[:, :, 0], k[0, :, 0]
    )


def with_buffers(function, **buffers):
    net = Net(function)
    for name, buffer in buffers.items():
        net.register_buffer(name, buffer)
    return net


def plain(function, *shapes):
    return lambda: (Net(function), tuple(torch.randn(shape) for shape in shapes))


ZOOS = {
    "zoo_functions": plain(functions, (3, 5), (5,)),
    "zoo_reductions": plain(reductions, (3, 5, 7), (4, 7)),
    "zoo_movement": plain(movement, (3, 5, 7), (4, 7)),
    "zoo_in_place": plain(in_place, (3, 5, 7), (4, 6)),
    "zoo_images": lambda: (
        Net(
            images,
            same=nn.Conv2d(4, 3, (4, 2), padding="same"),
            grouped=nn.Conv2d(4, 6, 3, (2, 1), 2, 2, groups=2),
            doubling=nn.Conv2d(4, 8, 3, groups=4, bias=False),
            up=nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2),
            volume=nn.Conv3d(1, 2, 3, padding=1),
            rms=nn.RMSNorm(10, 1e-6),
            plane=nn.LayerNorm((6, 10), bias=False),
        ),
        (torch.randn(1, 4, 6, 10), torch.randn(1, 3, 4, 2)),
    ),
    "zoo_quantisation": lambda: (
        with_buffers(
            quantisation,
            scales=torch.rand(3) / 20 + 0.01,
            zeros=torch.tensor([120, 128, 3]),
            packed=torch.randint(0, 256, (9, 8), dtype=torch.uint8),
            groups=torch.rand(9, 2),
        ),
        (torch.randn(3, 16), torch.randint(0, 9, (2, 3))),
    ),
    "zoo_cache": lambda: (
        with_buffers(cached, keys=torch.zeros(1, 9, 2, 8), values=torch.zeros(1, 9, 2, 8)),
        (torch.randn(1, 3, 4, 8), torch.randn(1, 3, 2, 8)),
    ),
}
FLOAT32_ONLY = {"zoo_quantisation", "zoo_cache"}  # their operators take nothing wider
