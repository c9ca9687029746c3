"""Small models of many architectures. Each entry gives a model, its inputs, and more inputs if they are dynamic."""

import torch
import transformers as hf
from torch import nn
from torch.nn import functional as fn

TEXT = {"vocab_size": 61, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 37}
DECODER = {**TEXT, "num_key_value_heads": 1, "head_dim": 8, "use_cache": False, "pad_token_id": 0}


class Net(nn.Module):
    """Named parts, and a function of them and up to two inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


def first_output(model, *keywords):
    return Net(lambda net, *inputs: net.model(**dict(zip(keywords, inputs, strict=True)))[0], model=model)


def text(model, masked=False):
    """The sequence is dynamic."""
    keywords = ["input_ids", "attention_mask"][: 1 + masked]

    def inputs(length):
        return (torch.randint(3, 61, (2, length)), (torch.arange(length) < torch.tensor([[99], [7]])).long())[
            : 1 + masked
        ]

    return first_output(model, *keywords), inputs(11), inputs(19)


def vision(model, size=32):
    return first_output(model, "pixel_values"), (torch.randn(1, 3, size, size),)


def sequence_to_sequence(model, keyword, source):
    return first_output(model, keyword, "decoder_input_ids"), (source, torch.randint(3, 61, (1, 6)))


def detector(net, x):
    low = net.down(fn.silu(net.stem(x)))
    pooled = torch.cat([low, fn.max_pool2d(low, 5, 1, 2)], 1)
    fused = torch.cat([fn.interpolate(pooled, scale_factor=2), net.stem(x)], 1)
    boxes, classes = net.head(fused).flatten(2).split([16, 5], 1)
    boxes = (boxes.view(1, 4, 4, -1).softmax(2) * torch.arange(4.0, dtype=x.dtype).view(4, 1)).sum(2)
    scores, best = classes.sigmoid().amax(1).topk(7)
    return scores, boxes.gather(2, best[:, None].expand(-1, 4, -1)), classes.argmax(1)


def shuffle(net, x):
    left, right = fn.hardswish(net.stem(x)).chunk(2, 1)
    right = net.branch(right)
    right = right * fn.hardsigmoid(net.gate(right.mean((2, 3), keepdim=True)))
    mixed = torch.stack([left, right], 2).flatten(1, 2)
    return fn.normalize(fn.adaptive_avg_pool2d(mixed, (3, 2)).flatten(1), dim=1)


def warp(net, x):
    theta = net.locate(x.flatten(1)).view(-1, 2, 3)
    return fn.grid_sample(x, fn.affine_grid(theta, [1, 2, 7, 9], align_corners=False), align_corners=False)


def recurrent(net, x):
    features, (hidden, _) = net.lstm(net.embed(x))
    return net.gru(features)[0].log_softmax(-1), hidden


def speech(layers):
    return {"d_model": 16, "max_source_positions": 15, "num_mel_bins": 10} | {
        f"{side}_{name}": value
        for side in ("encoder", "decoder")
        for name, value in (("layers", layers), ("attention_heads", 2), ("ffn_dim", 21))
    }


TOKENS = {"vocab_size": 61, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}

ARCHITECTURES = {
    "gpt2": lambda: text(
        hf.GPT2LMHeadModel(
            hf.GPT2Config(vocab_size=61, n_embd=24, n_layer=2, n_head=3, n_positions=40, use_cache=False)
        )
    ),
    "qwen3": lambda: text(hf.Qwen3ForCausalLM(hf.Qwen3Config(**DECODER))),
    "gemma2": lambda: text(hf.Gemma2ForCausalLM(hf.Gemma2Config(**DECODER, sliding_window=5))),
    "roberta": lambda: text(hf.RobertaModel(hf.RobertaConfig(**TEXT, max_position_embeddings=44)), masked=True),
    "deberta": lambda: text(
        hf.DebertaV2Model(
            hf.DebertaV2Config(
                **TEXT,
                max_position_embeddings=40,
                relative_attention=True,
                pos_att_type=["c2p", "p2c"],
                position_buckets=8,
            )
        ),
        masked=True,
    ),
    "t5": lambda: sequence_to_sequence(
        hf.T5ForConditionalGeneration(
            hf.T5Config(**TOKENS, d_model=20, d_kv=6, d_ff=31, num_layers=1, num_heads=3, use_cache=False)
        ),
        "input_ids",
        torch.randint(3, 61, (1, 13)),
    ),
    "whisper": lambda: sequence_to_sequence(
        hf.WhisperForConditionalGeneration(
            hf.WhisperConfig(**TOKENS, **speech(1), max_target_positions=9, use_cache=False)
        ),
        "input_features",
        torch.randn(1, 10, 30),
    ),
    "wav2vec2": lambda: (
        first_output(
            hf.Wav2Vec2ForCTC(
                hf.Wav2Vec2Config(
                    **TEXT,
                    conv_dim=(10, 10),
                    conv_stride=(5, 2),
                    conv_kernel=(10, 3),
                    num_conv_pos_embeddings=8,
                    num_conv_pos_embedding_groups=2,
                )
            ),
            "input_values",
        ),
        (torch.randn(1, 300),),
    ),
    "convnext": lambda: vision(
        hf.ConvNextV2ForImageClassification(hf.ConvNextV2Config(num_stages=2, hidden_sizes=[8, 12], depths=[1, 1]))
    ),
    "swin": lambda: vision(
        hf.SwinModel(
            hf.SwinConfig(image_size=32, patch_size=2, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4)
        )
    ),
    "efficientnet": lambda: vision(
        hf.EfficientNetModel(hf.EfficientNetConfig(width_coefficient=0.1, depth_coefficient=0.2, hidden_dim=128)), 65
    ),
    "segformer": lambda: vision(
        hf.SegformerForSemanticSegmentation(
            hf.SegformerConfig(
                hidden_sizes=[6, 8, 10, 8], depths=[1] * 4, num_attention_heads=[1, 2, 1, 2], decoder_hidden_size=9
            )
        ),
        64,
    ),
    "dinov2": lambda: vision(
        hf.Dinov2Model(
            hf.Dinov2Config(hidden_size=12, num_hidden_layers=1, num_attention_heads=2, image_size=28, patch_size=7)
        ),
        42,
    ),
    "detector": lambda: (
        Net(detector, stem=nn.Conv2d(3, 6, 3, 2, 1), down=nn.Conv2d(6, 7, 3, 2, 1), head=nn.Conv2d(20, 21, 1)),
        (torch.randn(1, 3, 24, 20),),
    ),
    "shufflenet": lambda: (
        Net(
            shuffle,
            stem=nn.Sequential(nn.Conv2d(3, 12, 3), nn.MaxPool2d(3, 2, ceil_mode=True)),
            branch=nn.Sequential(nn.Conv2d(6, 6, 3, padding=2, dilation=2, groups=3), nn.BatchNorm2d(6), nn.PReLU(6)),
            gate=nn.Conv2d(6, 6, 1),
        ),
        (torch.randn(2, 3, 22, 19),),
    ),
    "generator": lambda: (
        nn.Sequential(
            nn.ReflectionPad2d(1),
            nn.Conv2d(3, 8, 3, 2),
            nn.InstanceNorm2d(8, affine=True),
            nn.LeakyReLU(0.2),
            nn.ConvTranspose2d(8, 12, 3, 2, 1, output_padding=1),
            nn.ELU(),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.Tanh(),
        ),
        (torch.randn(1, 3, 10, 14),),
    ),
    "vocoder": lambda: (
        nn.Sequential(
            nn.Conv1d(5, 12, 5, padding="same"),
            nn.GLU(1),
            nn.ConvTranspose1d(6, 4, 8, 4, 2),
            nn.Mish(),
            nn.Conv1d(4, 4, 3, padding=3, dilation=3, padding_mode="replicate"),
            nn.AvgPool1d(3, 2, 1),
            nn.Softplus(),
        ),
        (torch.randn(2, 5, 17),),
    ),
    "spatial_transformer": lambda: (Net(warp, locate=nn.Linear(2 * 8 * 6, 6)), (torch.randn(1, 2, 8, 6),)),
    "recurrent": lambda: (
        Net(
            recurrent,
            embed=nn.Embedding(61, 7),
            lstm=nn.LSTM(7, 5, 2, batch_first=True, bidirectional=True),
            gru=nn.GRU(10, 6, batch_first=True),
        ),
        (torch.randint(0, 61, (2, 5)),),
    ),
    "transformer": lambda: (
        Net(lambda net, x, y: net.model(x, y), model=nn.Transformer(12, 3, 1, 1, 19, batch_first=True)),
        (torch.randn(2, 7, 12), torch.randn(2, 5, 12)),
    ),
}
