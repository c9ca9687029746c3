"""Single nodes of onnxruntime's own and of the quantised operators, over their attributes, with its answers.

python tests/exporting/onnxruntime_nodes.py tests/data/onnxruntime_nodes.npz

Each case is `NAME/model`, `NAME/input_0` and `NAME/output_K`. Its other operands are weights of the model.
"""

import sys
from collections import Counter

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)
ARRAYS, COUNTS = {}, Counter()


def floats(*shape):
    """Few digits, so that the file stays small."""
    return np.float32(RANDOM.integers(-24, 25, shape) / 16)


def whole(low, high, *shape, dtype=np.int32):
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def case(op, *operands, domain="com.microsoft", outputs="y", opset=21, **attributes):
    """`outputs` has a letter for each result, and a dash for one that is left out."""
    names = ["" if each is None else f"operand_{at}" for at, each in enumerate(operands)]
    results = [letter.strip("-") for letter in outputs]
    first, *weights = (
        numpy_helper.from_array(np.asarray(each), name) for each, name in zip(operands, names, strict=True) if name
    )
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info(first.name, first.data_type, first.dims)],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        weights,
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    answers = onnxruntime.InferenceSession(model, options).run(None, {first.name: np.asarray(operands[0])})
    name = f"{op}_{COUNTS[op]}"
    COUNTS[op] += 1
    ARRAYS.update({f"{name}/model": np.frombuffer(model, np.uint8), f"{name}/input_0": operands[0]})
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


if __name__ == "__main__":
    for cases in (activations, products, norms, rotations, attention, grouped_attention):
        cases()
    np.savez_compressed(sys.argv[1], **ARRAYS)
