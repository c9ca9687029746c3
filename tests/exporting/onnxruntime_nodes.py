"""Single nodes of onnxruntime's own and of the quantised operators, over their attributes, with its answers.

python tests/exporting/onnxruntime_nodes.py tests/data/onnxruntime/nodes.npz

Each case is `NAME/model`, `NAME/output_K` and, as a rule, `NAME/input_0`. Its other operands are weights.
"""

import sys
from collections import Counter

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)
ARRAYS, COUNTS = {}, Counter()


def floats(*shape):
    """Few digits, so that the file stays small."""
    return np.float32(RANDOM.integers(-24, 25, shape) / 16)


def untied(*shape):
    return np.float32(RANDOM.standard_normal(shape))


def whole(low, high, *shape, dtype=np.int32):
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def case(op, *operands, domain="com.microsoft", outputs="y", version=21, **attributes):
    """`outputs` has a letter for each result, and a dash for one that is left out. `version` is the opset."""
    names = ["" if each is None else f"operand_{at}" for at, each in enumerate(operands)]
    results = [letter.strip("-") for letter in outputs]
    given = {name: np.asarray(each) for each, name in zip(operands, names, strict=True) if name}
    fed = {names[0]: given.pop(names[0])} if operands[0].dtype.isbuiltin == 1 else {}  # a file has no int4 arrays
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        [numpy_helper.from_array(each, name) for name, each in given.items()],
    )
    opsets = [helper.make_opsetid(*each) for each in (("", version), ("com.microsoft", 1), ("ai.onnx.ml", 4))]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1  # each thread of a quantised LSTM chooses a range for its own rows
    answers = onnxruntime.InferenceSession(model, options).run(None, fed)
    name = f"{op}_{COUNTS[op]}"
    COUNTS[op] += 1
    ARRAYS[f"{name}/model"] = np.frombuffer(model, np.uint8)
    ARRAYS.update({f"{name}/input_0": each for each in fed.values()})
    ARRAYS.update({f"{name}/output_{at}": each for at, each in enumerate(answers)})


def activations():
    x = floats(2, 3, 5) * 2
    case("Gelu", x)
    case("BiasGelu", x, floats(5))
    case("FastGelu", x)
    case("FastGelu", x, floats(5))
    case("QuickGelu", x)
    case("QuickGelu", x, alpha=1.0)


def products():
    case("FusedMatMul", floats(2, 3, 5), floats(5, 4), alpha=0.25)
    case("FusedMatMul", floats(2, 5, 3), floats(2, 4, 5), transA=1, transB=1)
    case("FusedMatMul", floats(3, 2, 6, 5), floats(2, 6, 5, 4), transBatchA=1)
    case("FusedMatMul", floats(5, 2, 3), floats(4, 2, 5), transBatchA=1, transBatchB=1, transA=1, transB=1)
    case("TransposeMatMul", floats(3, 5), floats(4, 5), transB=1)
    for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"):
        case("FusedGemm", floats(3, 5), floats(4, 5), floats(4), transB=1, activation=name)
    for name in ("Elu", "LeakyRelu", "ThresholdedRelu"):
        case("FusedGemm", floats(5, 3), floats(5, 4), transA=1, activation=name, activation_alpha=0.3)
    gemm = floats(3, 5), floats(5, 4), floats(3, 4)
    case("FusedGemm", *gemm, alpha=0.5, beta=2.0, activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4)
    case("FusedGemm", *gemm, activation="Selu", activation_alpha=1.5, activation_gamma=1.25)
    x, weight = floats(1, 4, 5, 6), floats(6, 2, 3, 3)
    for name, parameters in (("Relu", None), ("Tanh", None), ("Sigmoid", None), ("LeakyRelu", [0.2])):
        case("FusedConv", x, weight, group=2, strides=[2, 1], activation=name, activation_params=parameters)
    for name, parameters in (("Clip", [-0.5, 2.0]), ("HardSigmoid", [0.3, 0.4]), (None, None)):
        operands = x, weight, floats(6), floats(1, 6, 5, 6)
        case("FusedConv", *operands, group=2, pads=[1] * 4, activation=name, activation_params=parameters)


def norms():
    x, row = floats(2, 3, 6), lambda: floats(6)
    case("SkipLayerNormalization", x, floats(2, 3, 6), row())
    case("SkipLayerNormalization", x, floats(3, 6), row(), row(), row(), epsilon=0.1, outputs="y--s")
    case("SkipLayerNormalization", x, floats(1, 3, 6), row(), row(), outputs="ymrs")
    case("SkipSimplifiedLayerNormalization", x, floats(2, 3, 6), row(), epsilon=0.1)
    case("SkipSimplifiedLayerNormalization", x, floats(2, 3, 6), row(), row(), outputs="ymrs")
    case("SimplifiedLayerNormalization", x, row(), domain="", epsilon=0.1, stash_type=1)
    case("SimplifiedLayerNormalization", x, floats(3, 6), domain="", axis=1)
    ids, tables, mask = whole(0, 9, 2, 4), (floats(9, 6), floats(7, 6)), np.int32([[1, 1, 1, 0], [0, 1, 0, 1]])
    case("EmbedLayerNormalization", ids, None, *tables, None, row(), row(), outputs="ym")
    with_segments = ids, whole(0, 2, 2, 4), *tables, floats(2, 6), row(), row(), mask
    case("EmbedLayerNormalization", *with_segments, epsilon=0.1, outputs="yms")
    case("EmbedLayerNormalization", *with_segments, whole(0, 7, 1, 4), outputs="ym")


def rotations():
    tables, places = (floats(9, 2), floats(9, 2)), whole(0, 9, 2, 3, dtype=np.int64)
    for interleaved in (0, 1):
        case("RotaryEmbedding", floats(2, 3, 8), places, *tables, interleaved=interleaved)
        case("RotaryEmbedding", floats(2, 2, 3, 4), np.int64([4]), *tables, interleaved=interleaved)
        partly = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
        case("RotaryEmbedding", floats(2, 3, 12), places, *tables, **partly)
    case("RotaryEmbedding", floats(2, 3, 8), places, *tables, num_heads=2)
    sections = whole(0, 9, 3, 2, 3, dtype=np.int64), floats(9, 6), floats(9, 6)
    case("MRotaryEmbedding", floats(2, 3, 24), *sections, mrope_section=[1, 2, 3], num_heads=2)
    partly = {"num_heads": 2, "rotary_embedding_dim": 12, "interleaved": 1}
    case("MRotaryEmbedding", floats(2, 2, 3, 16), *sections, mrope_section=[3, 2, 1], mrope_layout=1, **partly)


def attention():
    layer = floats(2, 3, 5), floats(5, 12), floats(12)
    masks = (
        np.int32([2, 3]),
        np.int32([3, 2, 1, 0]),
        np.int32([[1, 0, 1], [0, 0, 1]]),
        whole(0, 2, 2, 3, 3) | np.eye(3, dtype="i4"),
    )
    for mask in (None, *masks):
        case("Attention", *layer, mask, num_heads=2)
    case("Attention", *layer, masks[2], None, floats(1, 2, 3, 3), num_heads=2, scale=0.3, mask_filter_value=-2.0)
    case("Attention", *layer, masks[2], num_heads=2, unidirectional=1, mask_filter_value=-2.0, outputs="yp")
    case("Attention", *layer, np.int32([6, 7]), floats(2, 2, 2, 4, 2), num_heads=2, unidirectional=1, outputs="yp")
    case("Attention", floats(2, 3, 5), floats(5, 14), floats(14), num_heads=2, qkv_hidden_sizes=[4, 4, 6])

    q, cross, own = floats(2, 3, 4), (floats(2, 5, 4), floats(2, 5, 6)), (floats(2, 3, 4), floats(2, 3, 4))
    cached, past = (floats(2, 2, 5, 2), floats(2, 2, 5, 2)), (floats(2, 2, 4, 2), floats(2, 2, 4, 2))
    case("MultiHeadAttention", q, *cross, floats(14), num_heads=2, scale=0.3)
    case("MultiHeadAttention", q, *cross, None, np.int32([2, 4]), floats(2, 1, 3, 5), num_heads=2)
    case("MultiHeadAttention", q, *cross, None, whole(0, 2, 2, 5), num_heads=2, mask_filter_value=-2.0)
    case("MultiHeadAttention", q[:, :1], *cross, num_heads=2, unidirectional=1)
    case("MultiHeadAttention", q, *cached, floats(12), num_heads=2)
    case("MultiHeadAttention", q, *own, floats(12), num_heads=2, unidirectional=1, outputs="ykv")
    case("MultiHeadAttention", q, *own, None, None, None, *past, num_heads=2, unidirectional=1, outputs="ykv")


def grouped_attention():
    def grouped(length, cached, lengths, *more, packed=False, **attributes):
        batch = len(lengths)
        qkv = [floats(batch, length, heads * 16) / 2 for heads in (4, 2, 2)]
        qkv = [np.concatenate(qkv, -1), None, None] if packed else qkv
        past = [None if cached is None else floats(batch, 2, cached, 16) for _ in "kv"]
        ends = np.int32(lengths) - 1, np.int32(max(lengths))
        case("GroupQueryAttention", *qkv, *past, *ends, *more, num_heads=4, kv_num_heads=2, outputs="ykv", **attributes)

    tables, none = (floats(9, 8), floats(9, 8)), (None, None)
    grouped(3, None, [3], scale=0.3)
    grouped(3, 0, [3, 2], *tables, do_rotary=1, packed=True)
    grouped(1, 4, [5, 3], *tables, do_rotary=1, rotary_interleaved=1)
    grouped(1, 6, [4], *tables, do_rotary=1)
    grouped(2, 3, [5], *tables, np.int64([[7, 2]]), do_rotary=1)
    grouped(3, 0, [3], *tables, np.int64([[4, 5, 6]]), do_rotary=1)
    grouped(3, 2, [5], local_window_size=2)
    grouped(2, 3, [5], *none, None, floats(1, 4, 2, 5), softcap=0.5)
    grouped(1, 6, [4], *none, None, floats(1, 1, 1, 4))
    grouped(2, 1, [3], smooth_softmax=1)
    grouped(2, 1, [3], *none, *none, floats(4))
    grouped(2, 1, [3], causal=0)
    sliding = {"local_window_size": 3, "sliding_window_cache": 1, "do_rotary": 1}
    grouped(7, 3, [7], *tables, **sliding)
    grouped(1, 3, [9, 3], *tables, **sliding)
    grouped(4, 5, [8], *tables, **sliding)
    grouped(2, 4, [8], *tables, **sliding)


def states():
    x, weight = floats(2, 3, 5), floats(3, 1, 3)
    case("CausalConvWithState", x, weight, outputs="ys")
    case(
        "CausalConvWithState",
        x[..., :1],
        weight,
        floats(3),
        floats(2, 3, 4),
        dilation=2,
        activation="silu",
        outputs="ys",
    )
    gates = {"linear": (), "gated": (floats(2, 3, 8) - 2,), "delta": (None, floats(2, 3, 1) / 4)}
    for rule, (queries, keys), given in zip(gates, ((2, 2), (4, 2), (1, 1)), gates.values(), strict=True):
        qkv = floats(2, 3, queries * 4), floats(2, 3, keys * 4) / 2, floats(2, 3, 6)
        case("LinearAttention", *qkv, None, *given, q_num_heads=queries, kv_num_heads=2, update_rule=rule, outputs="ys")
    past = floats(2, 2, 4, 3), floats(2, 3, 2) - 2, floats(2, 3, 2) / 4
    case("LinearAttention", *qkv, *past, q_num_heads=1, kv_num_heads=2, scale=0.3, outputs="ys")
    case("LinearAttentionGate", x * 20, floats(5), floats(5), floats(2, 3, 5), outputs="dr")
    case("GatedRMSNorm", floats(2, 3, 6), floats(3), floats(2, 3, 6))
    case("GatedRMSNorm", floats(2, 3, 6), floats(6), floats(2, 3, 6), activation="sigmoid", epsilon=0.1)


def codes(dtype, *shape):
    return whole(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def scales(*shape, near=0.01):
    return np.asarray(RANDOM.uniform(near / 2, near, shape), np.float32)


def coded(dtype, *shape, each=()):
    """Codes, scales and zero points. Signed ones have 7 bits, as some CPUs saturate the sum of two products."""
    held, zeros = codes(dtype, *shape), codes(dtype, *each)
    return (held // 2, scales(*each), zeros // 2) if dtype == np.int8 else (held, scales(*each), zeros)


def result(dtype, near=0.05):
    return scales(near=near), np.asarray(100 if dtype == np.uint8 else -9, dtype)


def integer_products():
    for dtype in (np.uint8, np.int8):
        (a, a_scale, a_zero), (b, b_scale, b_zero) = coded(dtype, 2, 3, 9), coded(np.int8, 9, 4, each=(4,))
        case("MatMulInteger", a, b, a_zero, b_zero, domain="")
        case("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, floats(4))
        case("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, *result(dtype), domain="")
        case("DynamicQuantizeMatMul", floats(2, 3, 9) * 1.01 + 0.3, *coded(dtype, 9, 4, each=(4,)), floats(4))
        case(
            "QGemm",
            *coded(dtype, 3, 9),
            *coded(np.int8, 4, 9, each=(4,)),
            whole(-999, 999, 4),
            *result(dtype),
            transB=1,
        )
    case("MatMulIntegerToFloat", a, b, a_scale, scales())
    case("MatMulIntegerToFloat", a, codes(np.int8, 2, 9, 4), scales(2, 3, 1), scales(2, 1, 4))
    case("DynamicQuantizeMatMul", floats(9) + 2, b, scales(1))
    case("QGemm", *coded(np.uint8, 9, 3), *coded(np.uint8, 9, 4), whole(-999, 999, 3, 1), transA=1, alpha=0.5)
    for x in (floats(3, 5) + 0.37, floats(7) - 2, np.zeros(3, np.float32), np.float32(2.5)):
        case("DynamicQuantizeLinear", x, domain="", outputs="ysz")

    (x, x_scale, x_zero), (weight, weight_scale, _) = coded(np.uint8, 1, 4, 5, 6), coded(np.int8, 6, 2, 3, 3, each=(6,))
    layer = x_scale, x_zero, weight, weight_scale, np.zeros(6, np.int8), *result(np.uint8), whole(-999, 999, 6)
    case("ConvInteger", x, codes(np.uint8, 3, 4, 2, 2), x_zero, np.uint8(99), domain="", pads=[1, 0, 0, 1])
    case("ConvInteger", x, weight, domain="", group=2, auto_pad="SAME_LOWER", strides=[2, 2])
    case("QLinearConv", x, *layer, domain="", group=2, pads=[1] * 4, dilations=[1, 2])
    case("QLinearConv", np.moveaxis(x, 1, -1).copy(), *layer, group=2, strides=[2, 1], channels_last=1)
    case("QLinearConv", *coded(np.int8, 2, 3, 7), *coded(np.int8, 2, 3, 2), *result(np.int8), domain="")


def between_codes():
    for dtype in (np.uint8, np.int8):
        image, to = coded(dtype, 1, 3, 5, 4), result(dtype, 0.02)
        case("QLinearAdd", *image, *coded(dtype, 5, 1), *to)
        case("QLinearMul", *image, *coded(dtype, 4), *to)
        case("QLinearSigmoid", *image, *to)
        case("QLinearLeakyRelu", *image, *to, alpha=0.3)
        case("QLinearConcat", *to, *image, *coded(dtype, 1, 2, 5, 4), axis=1)
        case("QLinearWhere", floats(5, 4) > 0, *image, *coded(dtype, 4), *to)
        last = int(dtype == np.int8)
        case("QLinearGlobalAveragePool", *image, *to, channels_last=last)
        window = {"kernel_shape": [2, 3], "pads": [1] * 4, "strides": [2, 1], "count_include_pad": last}
        case("QLinearAveragePool", *image, *to, channels_last=last, **window)
        case("NhwcMaxPool", image[0], kernel_shape=[2, 2], strides=[2, 2], ceil_mode=last)
        shares = np.float32(1 / 256), np.asarray(np.iinfo(dtype).min, dtype)
        case("QLinearSoftmax", *image, *shares, axis=2, opset=11 + 2 * last)
    case("QLinearSigmoid", image[0], scales(), None, scales(near=0.02), None)
    case("QuantizeLinear", floats(2, 3), scales(3), codes(np.int8, 3), axis=1)
    case("DequantizeLinear", *coded(np.int16, 2, 3))


def quantised_layers():
    (x, x_scale, x_zero), (weight, weight_scale, weight_zero) = (
        coded(np.uint8, 2, 3, 5),
        coded(np.int8, 5, 12, each=(12,)),
    )
    case("QAttention", x, weight, floats(12), x_scale, scales(), num_heads=2, scale=0.3)
    layer = x, weight, floats(12), x_scale, weight_scale
    case("QAttention", *layer, np.int32([2, 3]), x_zero, weight_zero, num_heads=2)
    past = floats(2, 2, 2, 4, 2)
    case("QAttention", *layer, None, x_zero, weight_zero, past, num_heads=2, unidirectional=1, outputs="yp")
    tables = (coded(np.uint8, *shape) for shape in ((9, 6), (7, 6), (2, 6), (6,), (6,)))
    held, steps, zeros = zip(*tables, strict=True)
    ids, mask = (whole(0, 9, 2, 4), whole(0, 2, 2, 4)), whole(0, 2, 2, 4)
    case("QEmbedLayerNormalization", *ids, *held, mask, *steps, *zeros, outputs="ym")
    for direction, count, each in (("bidirectional", 2, (12,)), ("reverse", 1, ())):
        x, weights = untied(4, 2, 5), [codes(np.int8, count, size, 12) // 2 for size in (5, 3)]
        numbers = [part for _ in weights for part in (scales(count, *each), np.zeros((count, *each), np.int8))]
        first = (floats(count, 24), None, untied(count, 2, 3), untied(count, 2, 3), None) if each else (None,) * 5
        case("DynamicQuantizeLSTM", x, *weights, *first, *numbers, direction=direction, hidden_size=3, outputs="yhc")


def block_weights():
    def linear(x, bits, zeros=None, bias=None, block=16, **attributes):
        depth, blocks = x.shape[-1], -(-x.shape[-1] // block)
        points = {None: None, "packed": codes(np.uint8, 5, -(-blocks * bits // 8)), "floats": floats(5, blocks) + 2}
        weight = codes(np.uint8, 5, blocks, block * bits // 8), scales(5, blocks, near=2.0**-bits).astype(x.dtype)
        sizes = {"K": depth, "N": 5, "bits": bits, "block_size": block}
        case("MatMulNBits", x, *weight, points[zeros], None, bias, **sizes, **attributes)

    for bits in (2, 4, 8):
        linear(floats(2, 3, 48), bits)
        linear(floats(1, 40), bits, "packed", floats(5))
        linear(untied(3, 64), bits, block=32, accuracy_level=4)
    linear(floats(3, 48), 4, "floats")
    linear(np.float16(floats(3, 48)), 4, "packed")
    linear(untied(6, 40), 4, "packed", accuracy_level=4)
    linear(untied(2, 32), 4, accuracy_level=2)
    for kind in (0, 1):
        case("MatMulBnb4", floats(2, 3, 9), codes(np.uint8, 23), scales(3), K=9, N=5, block_size=16, quant_type=kind)
    rows = whole(-6, 6, 2, 3, dtype=np.int64)
    for bits in (2, 4, 8):
        table = codes(np.uint8, 6, 6 * bits), rows, scales(6, 3)
        case("GatherBlockQuantized", *table, bits=bits, block_size=16)
        case("GatherBlockQuantized", *table, codes(np.uint8, 6, -(-3 * bits // 8)), bits=bits, block_size=16)
    for dtype, low in ((ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)):
        table, zeros = whole(low, low + 16, 6, 40, dtype=dtype), whole(low, low + 16, 6, 3, dtype=dtype)
        case("GatherBlockQuantized", table, rows, scales(6, 3), block_size=16)
        case("GatherBlockQuantized", table, rows * 6, scales(6, 3), zeros, block_size=16, gather_axis=1)
        case(
            "GatherBlockQuantized", table.T, rows, scales(3, 6), zeros.T, block_size=16, gather_axis=-1, quantize_axis=0
        )
        case("DequantizeLinear", table, scales(6, 3), zeros, domain="", block_size=16)
    case("GatherBlockQuantized", floats(6, 32).astype(ml_dtypes.float8_e4m3fn), rows, scales(6, 2), block_size=16)


def experts():
    x, logits, none = floats(2, 3, 32) / 2, untied(6, 3), (None,) * 3
    gated = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.7, "activation_beta": 1.0}
    for name in ("relu", "gelu", "silu", "identity"):
        case("MoE", x[..., :4], logits, floats(3, 5, 4), None, floats(3, 4, 5), k=2, activation_type=name)
    layers = floats(3, 10, 4), floats(3, 10), floats(3, 4, 5), floats(3, 4)
    case("MoE", x[0, :, :4], logits[:3], *layers, k=2, normalize_routing_weights=1, swiglu_limit=1.5, **gated)
    for bits, blocks in ((4, ()), (8, ()), (4, (2,)), (8, (2,))):
        up = codes(np.uint8, 3, 64, 4 * bits), scales(3, 64, *blocks, near=2.0**-bits), floats(3, 64)
        down = codes(np.uint8, 3, 32, 4 * bits), scales(3, 32, *blocks, near=2.0**-bits), None
        zeros = [codes(np.uint8, 3, size, bits // 4) for size in (64, 32) if blocks]
        how = {
            "expert_weight_bits": bits,
            "block_size": 16 if blocks else None,
            "normalize_routing_weights": 1,
        }
        case("QMoE", x, logits, *up, *down, *none, *zeros, k=2, **how, **gated)


if __name__ == "__main__":
    for cases in (activations, products, norms, rotations, attention, grouped_attention, states):
        cases()
    for cases in (integer_products, between_codes, quantised_layers, block_weights, experts):
        cases()
    np.savez_compressed(sys.argv[1], **ARRAYS)
