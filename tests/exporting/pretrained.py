"""Export pretrained models, and save right runs of them by PyTorch and onnxruntime.

    python tests/exporting/pretrained.py FOLDER [NAME ...]
    python benchmarks/right_runs.py FOLDER
    python benchmarks/verdicts.py FOLDER/*/model.pt2

It needs torch, transformers, onnxscript and onnxruntime, and downloads the models from Hugging Face.
"""

import copy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers as hf
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from PIL import Image

TEXTS = [
    "A debugger is worth only as much as the faults that it does not miss, and the alarms that it spares.",
    "Hello.",
]
PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "packing.png"


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]


def text_model(name, kind, **options):
    """The second text is mostly padding, which the mask hides."""
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokens, names = tokenizer(TEXTS, padding=True, return_tensors="pt"), ("input_ids", "attention_mask")
    return FirstOutput(kind.from_pretrained(name, dtype=torch.float32), names, **options), [
        tokens[each] for each in names
    ]


def image_model(name, kind, size):
    pixels = np.asarray(Image.open(PICTURE).convert("RGB").resize((size, size)), np.float32) / 255
    image = torch.from_numpy((pixels - 0.45) / 0.225).permute(2, 0, 1)[None].contiguous()
    return FirstOutput(kind.from_pretrained(name), ["pixel_values"]), [image]


MODELS = {
    "minilm": lambda: text_model("sentence-transformers/all-MiniLM-L6-v2", hf.AutoModel),
    "sentiment": lambda: text_model(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", hf.AutoModelForSequenceClassification
    ),
    "distilgpt2": lambda: text_model("distilbert/distilgpt2", hf.AutoModelForCausalLM, use_cache=False),
    "resnet50": lambda: image_model("microsoft/resnet-50", hf.AutoModelForImageClassification, 128),
    "dinov2": lambda: image_model("facebook/dinov2-small", hf.AutoModel, 112),
}


@torch.no_grad()
def hooked_run(model, inputs, dtype, autocast=False):
    """With the hooks of docs/faults.md."""
    model = copy.deepcopy(model) if autocast else copy.deepcopy(model).to(dtype)
    inputs = [each.to(dtype) if each.is_floating_point() and not autocast else each for each in inputs]
    saved = {
        f"input_{number}": (each.float() if each.is_floating_point() else each).numpy()
        for number, each in enumerate(inputs)
    }

    def keep(name):
        def hook(module, arguments, result):
            if isinstance(result, torch.Tensor):
                saved[f"{name}@{len(saved)}" if name in saved else name] = result.detach().float().numpy().copy()

        return hook

    for name, module in model.named_modules():
        if not list(module.children()):
            module.register_forward_hook(keep(name))
    with torch.autocast("cpu", dtype, enabled=autocast):
        saved["output_0"] = model(*inputs).float().numpy()
    return saved


def onnxruntime_run(model, inputs, taps):
    """With `taps`, every result is an output, and otherwise onnxruntime fuses what it can."""
    model = copy.deepcopy(model)
    if taps:
        outputs = {each.name for each in model.graph.output}
        results = (name for node in model.graph.node for name in node.output if name and name not in outputs)
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    given = {port.name: each.numpy() for port, each in zip(session.get_inputs(), inputs, strict=True)}
    return given | dict(zip((each.name for each in session.get_outputs()), session.run(None, given), strict=True))


def export(name, folder):
    model, inputs = MODELS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "inputs.npz", **{f"input_{number}": each.numpy() for number, each in enumerate(inputs)})
    program = torch.export.export(model.eval(), tuple(inputs))
    torch.export.save(program, folder / "model.pt2")
    for dtype in ("float32", "float16", "bfloat16"):
        np.savez(folder / f"model.pt2.PyTorch {dtype}.npz", **hooked_run(model, inputs, getattr(torch, dtype)))
    np.savez(folder / "model.pt2.PyTorch autocast.npz", **hooked_run(model, inputs, torch.bfloat16, autocast=True))
    single = torch.onnx.export(program, verbose=False).model_proto
    half = convert_float_to_float16(copy.deepcopy(single), keep_io_types=True)
    for stem, proto, dtype in (("model", single, "float32"), ("half", half, "float16")):
        OnnxModel.graph_topological_sort(proto.graph)
        onnx.save(proto, folder / f"{stem}.onnx")
        np.savez(folder / f"{stem}.onnx.onnxruntime {dtype}.npz", **onnxruntime_run(proto, inputs, taps=True))
        np.savez(folder / f"{stem}.onnx.onnxruntime {dtype}, fused.npz", **onnxruntime_run(proto, inputs, taps=False))


if __name__ == "__main__":
    for each in sys.argv[2:] or MODELS:
        export(each, Path(sys.argv[1]) / each)
