"""Export test models with the real exporters, with PyTorch's float64 answers.

    python tests/exporting/export.py FOLDER [NAME ...]
    scripts/test tests/formats/test_exports.py --exports FOLDER

It needs torch, executorch, transformers, onnx and onnxscript, which vkviz and its tests do not.
"""

import copy
import sys
import zlib
from pathlib import Path

import torch
import transformers as hf
from architectures import ARCHITECTURES
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops as exir_ops
from saving import drop_local_paths, randomise, save_call
from zoos import FLOAT32_ONLY, ZOOS

MODELS = ARCHITECTURES | ZOOS


def export(name, folder):
    torch.manual_seed(zlib.crc32(name.encode()))
    model, inputs, *more = MODELS[name]()
    randomise(model)
    folder.mkdir(parents=True, exist_ok=True)
    precision = torch.float32 if name in FLOAT32_ONLY else torch.float64
    for suffix, each in zip(("", "_b"), (inputs, *more), strict=False):
        save_call(folder, suffix, copy.deepcopy(model).to(precision), each, precision)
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
