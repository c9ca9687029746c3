"""Export a model whose results depend on bfloat16's few digits and on float64's many, with PyTorch's answers.

python tests/exporting/number_types.py tests/data/number_types
"""

import sys
from pathlib import Path

import numpy as np
import torch
from executorch.exir import EdgeCompileConfig, to_edge
from saving import drop_local_paths


class NumberTypes(torch.nn.Module):
    def forward(self, x, coarse, times):
        cache = torch.zeros(2, 5, dtype=torch.bfloat16)
        cache[1:].copy_(x[:1])
        with torch.autocast("cpu", dtype=torch.bfloat16):
            products = x[:, :1] @ x[:1]
        return (
            x.type_as(coarse),
            cache,
            (x.bfloat16() * coarse).float(),
            products.float(),
            (times - 1700000000.125).float(),
            torch.floor(times / 0.7),
            times > 1700000061.4,
        )


def export(folder):
    torch.manual_seed(0)
    x, unrounded = torch.randn(2, 5), torch.randn(2, 5)
    times = 1.7e9 + torch.tensor([0.25, 61.375, 61.5], dtype=torch.float64)
    inputs = x, unrounded.bfloat16(), times
    answers = [each.float() if each.dtype is torch.bfloat16 else each for each in NumberTypes()(*inputs)]
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(folder / "inputs.npz", input_0=x, input_1=unrounded, input_2=times)
    np.savez_compressed(folder / "expected.npz", **{f"output_{number}": each for number, each in enumerate(answers)})
    program = torch.export.export(NumberTypes(), inputs)
    torch.export.save(program, folder / "model.pt2")
    drop_local_paths(folder / "model.pt2")
    edge = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False))
    (folder / "portable.pte").write_bytes(edge.to_executorch().buffer)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
