"""Export models with branches and loops, with PyTorch's answers to two calls that take different paths.

python tests/exporting/control.py FOLDER
"""

import copy
import sys
from pathlib import Path

import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import to_edge_transform_and_lower
from saving import drop_local_paths, randomise, save_call
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop


class Paths(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.gate = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        chosen = torch.cond(x.sum() > 0, lambda x: self.gate(x).sin(), lambda x: x.cos() * 2, (x,))

        def is_large(count, state):
            return (state.abs().amax() > 0.3) & (count < 20)

        def shrink(count, state):
            factor = torch.cond(count % 2 == 0, lambda: self.cell(state).sigmoid(), lambda: state.cos().abs() / 2)
            return count + 1, state * factor

        count, state = while_loop(is_large, shrink, (torch.tensor(0), x + chosen))
        by_length = torch.cond(x.shape[0] > 4, lambda x: x[:2].clone(), lambda x: x[1:] + 1, (x,))
        last, steps = scan(lambda h, row: ((h + row).tanh(), h * row), torch.zeros_like(x[0]), x)
        return chosen, count, state, by_length, last, steps, map_rows(lambda row: row.softmax(0), x)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(4, 4)

    def forward(self, x):
        def positive(x, h):
            return torch.cond(h.amax() > 1, lambda: self.gate(h).sin() + x, lambda: h * 3), h.tanh()

        h = self.gate(x).relu()
        first, second = torch.cond(x.sum() > 0, positive, lambda x, h: (x.cos() * 2, (h - x).flip(0)), (x, h))
        return first + h, second


def exported(module, folder):
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    model = randomise(module()).requires_grad_(False)
    calls = {"": (torch.randn(5, 4) + 1,), "_b": (torch.randn(3, 4) - 3,)}
    for suffix, inputs in calls.items():
        save_call(folder, suffix, copy.deepcopy(model).double(), inputs, torch.float64)
    return torch.export.export(model, calls[""], dynamic_shapes=({0: torch.export.Dim("rows", min=3, max=9)},))


if __name__ == "__main__":
    paths, branches = Path(sys.argv[1], "control"), Path(sys.argv[1], "branches")
    torch.export.save(exported(Paths, paths), paths / "model.pt2")
    drop_local_paths(paths / "model.pt2")
    lowered = to_edge_transform_and_lower(exported(Branches, branches), partitioner=[VulkanPartitioner()])
    (branches / "model.pte").write_bytes(lowered.to_executorch().buffer)
