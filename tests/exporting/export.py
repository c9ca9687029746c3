"""Export test models with the real exporters, with PyTorch's float64 answers.

    python tests/exporting/export.py FOLDER [NAME ...]
    scripts/test tests/formats/test_exports.py --exports FOLDER

It needs torch, executorch, transformers, onnx and onnxscript, which vkviz and its tests do not.
"""

import copy
import re
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers as hf
from architectures import ARCHITECTURES
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops as exir_ops
from zoos import FLOAT32_ONLY, ZOOS

MODELS = ARCHITECTURES | ZOOS


@torch.no_grad()
def randomise(model):
    """Fresh models have zero biases and tiny weights, which would hide mistakes."""
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1 and parameter[0].numel() > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        else:
            parameter.normal_(0 if "bias" in name else 1, 0.2)
    return model.eval()


def save_call(folder, suffix, model, inputs, precision):
    with torch.no_grad():
        answers = copy.deepcopy(model).to(precision)(*(x.to(precision) if x.is_floating_point() else x for x in inputs))
    answers = [
        x.float() if x.is_floating_point() else x for x in (answers if isinstance(answers, tuple) else [answers])
    ]
    np.savez_compressed(folder / f"inputs{suffix}.npz", **{f"input_{i}": x.numpy() for i, x in enumerate(inputs)})
    np.savez_compressed(folder / f"expected{suffix}.npz", **{f"output_{i}": x.numpy() for i, x in enumerate(answers)})


def without_folders(text):
    return re.sub(r'(File \\?")[^"]*?/(?:site-packages/([^"]*)|([^"/]*))"', r'\1\2\3"', text)


def drop_local_paths(path):
    """Stack traces name the folders of the machine that exported."""
    if path.suffix == ".onnx":
        model = onnx.load(path)
        for entry in (entry for node in model.graph.node for entry in node.metadata_props):
            entry.value = without_folders(entry.value)
        onnx.save(model, path)
    elif path.suffix == ".pt2":
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in entries.items():
                archive.writestr(name, without_folders(data.decode()) if name.endswith(".json") else data)


def export(name, folder):
    torch.manual_seed(zlib.crc32(name.encode()))
    model, inputs, *more = MODELS[name]()
    randomise(model)
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, each in zip(("", "_b"), (inputs, *more), strict=False):
        save_call(folder, suffix, model, each, torch.float32 if name in FLOAT32_ONLY else torch.float64)
    length = torch.export.Dim("length", min=6, max=32)
    dynamic = tuple({1: length} for _ in inputs) if more else None

    def exported():
        return torch.export.export(copy.deepcopy(model), inputs, dynamic_shapes=dynamic)

    def save_pte(path, *partitioners):
        lenient = EdgeCompileConfig(_check_ir_validity=False)
        lowered = to_edge_transform_and_lower(exported(), partitioner=list(partitioners), compile_config=lenient)
        path.write_bytes(lowered.to_executorch().buffer)

    def save_onnx(path):
        torch.onnx.export(
            copy.deepcopy(model), inputs, path, dynamic_shapes=dynamic, external_data=False, verbose=False
        )

    writers = {
        "model.pt2": lambda path: torch.export.save(exported(), path),
        "model.onnx": save_onnx,
        # The Vulkan exporter cannot write the -inf that attention compares with.
        "model.pte": lambda path: save_pte(path, VulkanPartitioner(operator_blocklist=[exir_ops.edge.aten.eq.Scalar])),
        "decomposed.pt2": lambda path: torch.export.save(exported().run_decompositions(), path),
        "portable.pte": save_pte,
    }
    for attention in ("as it comes", "eager"):
        for file, write in writers.items():
            try:
                if not (folder / file).exists():
                    write(folder / file)
                drop_local_paths(folder / file)
            except Exception as error:  # an exporter's failure leaves the other formats usable
                print(f"{name}: no {file} with attention {attention}: {str(error)[:150]!r}", flush=True)
        if not isinstance(getattr(model, "model", None), hf.PreTrainedModel):
            break
        model.model.set_attn_implementation("eager")


if __name__ == "__main__":
    for each in sys.argv[2:] or MODELS:
        export(each, Path(sys.argv[1], each))
