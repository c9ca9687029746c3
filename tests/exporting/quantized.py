"""Export quantised models for ExecuTorch's Vulkan backend, with the answers of PyTorch's own quantised modules.

    python tests/exporting/quantized.py FOLDER [NAME ...]

Without names it writes the small models, which cover each quantised operator of the exporter. `resnet18` and `smollm2`
are pretrained, and need timm and transformers. FOLDER/NAME gets model.pte, inputs.npz and expected.npz, and the float
model as float.pt2 with its answers in expected_float.npz.
"""

import copy
import sys
import traceback
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.vulkan.quantizer import vulkan_quantizer
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from PIL import Image
from saving import drop_local_paths, randomise, save_call
from torch import nn, randn
from torch.nn import functional as fn
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, IntxWeightOnlyConfig, PerGroup, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

PICTURES = Path(__file__).parents[2] / "docs" / "pictures"


class Case(NamedTuple):
    model: nn.Module
    inputs: tuple
    quantize: Callable
    options: dict | None = None  # of the Vulkan partitioner


class Layers(nn.ModuleDict):
    def __init__(self, forward, **layers):
        super().__init__(layers)
        self.compute = forward
        randomise(self)

    def forward(self, *inputs):
        return self.compute(self, *inputs)


def chain(*layers):
    return randomise(nn.Sequential(*layers))


def pt2e(quantizer, model, inputs, calibration=()):
    observed = prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
    for each in (inputs, *calibration):
        observed(*each)
    return convert_pt2e(observed)


def static_int8(model, inputs, calibration=(), outputs=True, **ranges):
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True, **ranges)
    if not outputs:
        config = type(config)(config.input_activation, None, config.weight, config.bias)
    return pt2e(xnnpack_quantizer.XNNPACKQuantizer().set_global(config), model, inputs, calibration)


def per_channel(**how):
    config = vulkan_quantizer.get_symmetric_quantization_config(**how)
    return lambda model, inputs: pt2e(vulkan_quantizer.VulkanQuantizer().set_global(config), model, inputs)


def int4_groups(dynamic, group=32):
    weights = IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=PerGroup(group))
    both = Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(group))

    def quantize(model, _):
        quantize_(model, weights, lambda module, _: isinstance(module, nn.Embedding))
        quantize_(model, both if dynamic else weights)
        return model

    return quantize


def perceptron(*widths):
    return chain(nn.Linear(*widths[:2]), nn.ReLU(), nn.Linear(*widths[1:], bias=False))


def convolutions():
    model = chain(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2),
        nn.Conv2d(8, 12, 1),
        nn.ReLU(),
        nn.Conv2d(12, 12, (3, 5), padding=(1, 2), groups=12, bias=False),
        nn.Conv2d(12, 6, (2, 3)),
    )
    return Case(model, (randn(1, 3, 11, 13),), static_int8)


def decoder():
    def forward(m, x):
        h = m.a(x)
        h = m.b(h.relu()) + h
        h = m.c(fn.pixel_shuffle(m.up(h), 2))
        return m.d(fn.pixel_shuffle(h, 2).relu())

    sizes = {"a": (4, 8), "b": (8, 8), "c": (4, 16), "d": (4, 4)}
    layers = {name: nn.Conv2d(*each, 3, padding=1) for name, each in sizes.items()}
    model = Layers(forward, **layers, up=nn.ConvTranspose2d(8, 16, 3, 2, 1, output_padding=1))
    return Case(model, (randn(1, 4, 3, 5),), static_int8)


def classifier():
    def forward(m, x):
        h = fn.max_pool2d(m.a(x).relu(), 3, 2, 1)
        h = (m.b(h) + h).relu()
        return m.head(fn.adaptive_avg_pool2d(h, 1).flatten(1))

    model = Layers(forward, a=nn.Conv2d(3, 8, 5, 2, 2), b=nn.Conv2d(8, 8, 3, padding=1), head=nn.Linear(8, 12))
    return Case(model, (randn(1, 3, 18, 22),), static_int8)


def addition(add, other):
    model = Layers(lambda m, x, y: add(m.a(x), m.b(y)), a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(4, 4, 1))
    return Case(model, (randn(1, 4, 5, 6), randn(other)), static_int8)


def in_7_bits(model, inputs):
    """Calibrated on quieter inputs, so that some are clipped."""
    return static_int8(model, tuple(each / 2 for each in inputs), act_qmin=-64, act_qmax=63)


def codes(x):
    return torch.ops.quantized_decomposed.quantize_per_tensor(x, 0.02, 3, -128, 127, torch.int8)


def language(dynamic, length, options=None):
    model = chain(nn.Embedding(40, 64), *perceptron(64, 96, 40))
    return Case(model, (torch.randint(40, (1, length)),), int4_groups(dynamic), options)


def resnet18():
    import timm

    def picture(path):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((224, 224)), np.float32) / 255
        return (torch.from_numpy((pixels - 0.45) / 0.225).permute(2, 0, 1)[None].contiguous(),)

    first, *others = map(picture, sorted(PICTURES.glob("*.png")))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return Case(model, first, lambda model, inputs: static_int8(model, inputs, others))


def smollm2():
    import transformers as hf

    class Logits(nn.Module):
        def __init__(self, model, length):
            super().__init__()
            self.model = model
            self.register_buffer("mask", torch.full((1, 1, length, length), -1e4).triu(1))

        def forward(self, tokens):
            return self.model(tokens, attention_mask=self.mask, use_cache=False).logits

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    text = "The capital of Italy is Rome, and the capital of France is"
    tokens = hf.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    return Case(Logits(model, tokens.shape[1]), (tokens,), int4_groups(dynamic=True))


SMALL = {
    "int8_convolutions": convolutions,
    "int8_decoder": decoder,
    "int8_classifier": classifier,
    "int8_linear": lambda: Case(perceptron(20, 24, 12), (randn(7, 20),), static_int8),
    "int8_linear_one_row": lambda: Case(perceptron(20, 24, 12), (randn(1, 20),), static_int8),
    "int8_linear_float_output": lambda: Case(
        chain(nn.Linear(20, 12)), (randn(7, 20),), lambda *given: static_int8(*given, outputs=False)
    ),
    "8da4w": lambda: language(True, 7),
    "8da4w_one_row": lambda: language(True, 1),
    "8da4w_half": lambda: language(True, 7, {"force_fp16": True}),
    "4w": lambda: language(False, 7),
    "8w_channels": lambda: Case(perceptron(16, 24, 8), (randn(7, 16),), per_channel()),
    "4w_channels": lambda: Case(perceptron(16, 24, 8), (randn(7, 16),), per_channel(weight_bits=4)),
    "8da8w": lambda: Case(perceptron(16, 24, 8), (randn(7, 16),), per_channel(is_dynamic=True)),
}
# What the exporter takes, and a runtime may not.
CORNERS = {
    "int8_convolution_batch": lambda: Case(chain(nn.Conv2d(4, 8, 3)), (randn(2, 4, 5, 6),), static_int8),
    "int8_linear_batch": lambda: Case(chain(nn.Linear(20, 12)), (randn(2, 5, 20),), static_int8),
    "int8_linear_one_row_batch": lambda: Case(chain(nn.Linear(20, 12)), (randn(3, 1, 20),), static_int8),
    "int8_narrow_groups": lambda: Case(chain(nn.Conv2d(4, 8, 3, groups=2)), (randn(1, 4, 5, 6),), static_int8),
    "int8_shuffle_by_3": lambda: Case(
        chain(nn.Conv2d(4, 36, 1), nn.PixelShuffle(3), nn.Conv2d(4, 4, 1)), (randn(1, 4, 2, 3),), static_int8
    ),
    "int8_add_broadcast": lambda: addition(torch.add, (1, 4, 1, 1)),
    "int8_add_alpha": lambda: addition(lambda a, b: torch.add(a, b, alpha=2), (1, 4, 5, 6)),
    "int8_narrow_range": lambda: Case(chain(nn.Conv2d(4, 8, 1)), (randn(1, 4, 5, 6),), in_7_bits),
    "int8_codes_out": lambda: Case(Layers(lambda _, x: codes(x)), (randn(1, 4, 5, 6),), lambda model, _: model),
    "8da4w_batch": lambda: Case(chain(nn.Linear(64, 16)), (randn(2, 5, 64),), int4_groups(dynamic=True)),
    "4w_batch": lambda: Case(chain(nn.Linear(64, 16)), (randn(2, 5, 64),), int4_groups(dynamic=False)),
    "8da4w_half_long": lambda: Case(
        chain(nn.Linear(64, 16)), (randn(1, 36, 64),), int4_groups(dynamic=True), {"force_fp16": True}
    ),
    "8da4w_odd_width": lambda: Case(chain(nn.Linear(64, 13)), (randn(1, 5, 64),), int4_groups(dynamic=True)),
}
CASES = SMALL | CORNERS | {"resnet18": resnet18, "smollm2": smollm2}


@torch.no_grad()
def export(name, folder):
    torch.manual_seed(zlib.crc32(name.encode()))
    model, inputs, quantize, options = CASES[name]()
    folder.mkdir(parents=True, exist_ok=True)
    save_call(folder, "_float", model.eval(), inputs, torch.float32)
    (folder / "inputs_float.npz").unlink()
    torch.export.save(torch.export.export(model, inputs), folder / "float.pt2")
    drop_local_paths(folder / "float.pt2")
    quantized = quantize(copy.deepcopy(model), inputs)
    save_call(folder, "", quantized, inputs, torch.float32)
    lowered = to_edge_transform_and_lower(
        torch.export.export(quantized, inputs),
        partitioner=[VulkanPartitioner(options)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    (folder / "model.pte").write_bytes(lowered.to_executorch().buffer)


if __name__ == "__main__":
    for each in sys.argv[2:] or SMALL | CORNERS:
        try:
            export(each, Path(sys.argv[1], each))
        except Exception:  # an exporter's failure leaves the other models usable
            print(f"no {each}:", traceback.format_exc(limit=-3), flush=True)
