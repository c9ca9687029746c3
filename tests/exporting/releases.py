"""Export small models that show what is particular to the installed release of ExecuTorch, or of torch.

    python tests/exporting/releases.py FOLDER [NAME ...]

Each goes to FOLDER/NAME-VERSION. A release that lacks what a model needs says so, and the rest are still written.
"""

import copy
import shutil
import sys
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from architectures import Net
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops as exir_ops
from saving import drop_local_paths, randomise, save_call
from torch import nn, rand, randn
from torch.nn import functional as fn


class Case(NamedTuple):
    model: nn.Module
    inputs: tuple
    second_call: tuple = ()
    files: tuple = ("model.pte",)
    options: dict | None = None  # of the Vulkan partitioner
    on_cpu: tuple = ()
    external: bool = False


def fusions():
    def forward(m, x, y):
        h = m.a(x).relu()
        h = fn.leaky_relu(torch.sub(m.b(h), h * m.scale, alpha=2), 0.2)  # before a relu, 1.0 would drop alpha
        h = (m.c(h) * h).clamp(max=0.5)
        up = m.norm(fn.relu6(m.up(h)))
        gate, other = m.gate(y), m.other(y)
        limited = (y + y.sin()).relu(), (y - y.cos()).clamp(-1, 0.5), fn.hardtanh(y * y), (y / y.exp()).relu()
        return h, up, fn.silu(gate) * other, *limited

    convolutions = {name: nn.Conv2d(4, 4, 3, padding=1) for name in "abc"}
    parts = {"up": nn.ConvTranspose2d(4, 3, 2, 2), "norm": nn.InstanceNorm2d(3, affine=True)}
    linears = {name: nn.Linear(6, 5) for name in ("gate", "other")}
    model = Net(forward, **convolutions, **parts, **linears, scale=nn.Parameter(randn(1, 4, 1, 1)))
    return Case(model, (randn(1, 4, 5, 7), randn(3, 6)))


def warps():
    def forward(_, images, fields):
        own, (first, second), (flow, mask) = torch.ops.et_vk, images.split(3, 1), fields.split(4, 1)
        coarse = own.warp_blend(first, second, flow[..., :3, :4].clone(), mask[..., :3, :4].clone())
        return own.warp(first, flow[:, :2]), own.warp_blend(first, second, flow, mask), coarse

    return Case(Net(forward), (rand(1, 6, 6, 7), 2 * randn(1, 5, 6, 7)))


def running_sum(**options):
    def forward(m, x):
        m.total.add_(m.a(x) - m.total.tanh())
        return m.b(m.total.sin())

    model = Net(forward, a=nn.Linear(5, 7), b=nn.Linear(7, 5))
    model.register_buffer("total", torch.zeros(3, 7))
    return Case(model, (randn(3, 5),), (randn(3, 5),), **options)


def state_on_cpu():
    return running_sum(on_cpu=(exir_ops.edge.aten.add.Tensor, exir_ops.edge.aten.tanh.default))


def state_in_delegate():
    return running_sum(options={"alias_buffer_mutations": True})


def position():
    def forward(m, x, start):
        first = start[0].item()
        torch._check(first >= 0)
        torch._check(first <= 6)
        return x * m.table.narrow(0, first, 3)

    return Case(Net(forward, table=randn(9, 4)), (randn(3, 4), torch.tensor([2])), (randn(3, 4), torch.tensor([5])))


def shards():
    model = Net(lambda m, x: m.b(m.norm(m.a(x))), a=nn.Linear(5, 7), norm=nn.LayerNorm(7), b=nn.Linear(7, 5))
    on_cpu = (exir_ops.edge.aten.native_layer_norm.default,)
    return Case(model, (randn(3, 5),), options={"external_constants_max_data_bytes": 200}, on_cpu=on_cpu, external=True)


def signals():
    def forward(m, wave, q):
        window = torch.hann_window(16, dtype=wave.dtype)
        power = torch.stft(wave, 16, 5, window=window, return_complex=True)[..., :-1].abs() ** 2
        turned = torch.view_as_complex(q.reshape(1, 3, 2, -1, 2)) * torch.view_as_complex(m.angles)[2:5].view(
            1, 3, 1, 4
        )
        spectrum = torch.fft.rfft(q, dim=1, norm="ortho")
        return power, torch.view_as_real(turned).flatten(3), torch.view_as_real(spectrum)

    files = ("model.pt2", "decomposed.pt2", "portable.pte")
    return Case(Net(forward, angles=randn(6, 4, 2)), (randn(2, 40), randn(1, 3, 2, 8)), files=files)


def kernels():
    def forward(m, x, words):
        picks = x > 0
        distances = torch.cdist(x, x[:2], 1), fn.pdist(x, 3), torch.linalg.vector_norm(x, float("inf"), 1)
        chosen = x.masked_scatter(picks, x.flip(0)), torch.bucketize(x, m.edges), *x.cummin(1)
        converted = x.sum(1, dtype=torch.int64), picks.sum(0, dtype=x.dtype), x.sigmoid().logit(0.2)
        return *distances, *chosen, *converted, m.bags(words, m.starts)

    model = Net(forward, edges=torch.tensor([-1.0, 0.0, 0.5]), bags=nn.EmbeddingBag(9, 4))
    model.starts = torch.tensor([0, 2, 2])
    inputs = (2 * randn(4, 5), torch.tensor([1, 8, 3, 3, 0]))
    return Case(model, inputs, files=("model.pt2", "portable.pte"))


def foreign():
    """Most of its outputs need a rare type, or an argument or an operator that vkviz lacks."""

    def forward(m, x, z):
        small = (x * m.eighths.to(x.dtype)).to(torch.float8_e5m2).to(x.dtype)
        turned = torch.view_as_real(torch.fft.ifft(z * m.phases * 1j))
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return x.tanh(), small, turned, x.view(torch.int32), chosen, torch.where(x > 0)[0], m.counts.to(torch.int32)

    eighths, counts = randn(4).to(torch.float8_e4m3fn), torch.arange(3).to(torch.uint16)
    model = Net(forward, eighths=eighths, counts=counts, phases=randn(4, dtype=torch.complex64))
    return Case(model, (randn(3, 4), randn(4, dtype=torch.complex64)), files=("model.pt2",))


CASES = {
    each.__name__: each
    for each in (fusions, warps, state_on_cpu, state_in_delegate, position, shards, signals, kernels, foreign)
}


def write(case, path):
    program = torch.export.export(copy.deepcopy(case.model), case.inputs)
    if path.suffix == ".pt2":
        torch.export.save(program.run_decompositions() if path.stem == "decomposed" else program, path)
        drop_local_paths(path)
        return
    partitioners = [VulkanPartitioner(case.options, operator_blocklist=list(case.on_cpu))]
    lowered = to_edge_transform_and_lower(
        program,
        partitioner=[] if path.stem == "portable" else partitioners,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    ).to_executorch(ExecutorchBackendConfig(external_constants=(lambda _: "model") if case.external else False))
    path.write_bytes(lowered.buffer)
    lowered.write_tensor_data_to_file(str(path.parent))


def export(name, folder):
    torch.manual_seed(zlib.crc32(name.encode()))
    case = CASES[name]()
    randomise(case.model).requires_grad_(False)
    folder.mkdir(parents=True, exist_ok=True)
    in_use = copy.deepcopy(case.model).double()
    for suffix, inputs in (("", case.inputs), ("_call2", case.second_call)):
        if inputs:
            save_call(folder, suffix, in_use, inputs, torch.float64)
    for file in case.files:
        write(case, folder / file)


if __name__ == "__main__":
    for each in sys.argv[2:] or CASES:
        target = Path(sys.argv[1], f"{each}-{version('executorch')}")
        try:
            export(each, target)
        except Exception as error:
            shutil.rmtree(target, ignore_errors=True)
            print(f"no {target.name}: {str(error)[:300]!r}", flush=True)
