"""Standard operators in the forms that ONNX's own node tests leave out, with onnxruntime's answers.

python tests/exporting/standard_nodes.py tests/data/onnxruntime/standard_nodes.npz
"""

import sys
from functools import partial

import numpy as np
from onnxruntime_nodes import ARRAYS, RANDOM, floats, whole
from onnxruntime_nodes import case as any_case

case = partial(any_case, domain="")
classical = partial(any_case, domain="ai.onnx.ml")


def recurrent():
    def layer(op, directions, lengths=None, peepholes=False, **attributes):
        gates, states = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 3, 2 if op == "LSTM" else 1
        weights = floats(directions, gates, 2), floats(directions, gates, 3), floats(directions, 2 * gates)
        more = [floats(directions, 2, 3) for _ in range(states)] + ([floats(directions, 9)] if peepholes else [])
        attributes.setdefault("direction", "bidirectional" if directions == 2 else "forward")
        case(op, floats(4, 2, 2), *weights, lengths, *more, outputs="yhc"[: states + 1], hidden_size=3, **attributes)

    lengths = np.int32([2, 4])
    layer("RNN", 2, lengths, activations=["Relu", "ScaledTanh"], activation_alpha=[0.7], activation_beta=[1.3])
    layer("RNN", 1, direction="reverse", clip=0.8)
    layer("GRU", 2, lengths)
    layer(
        "GRU",
        1,
        linear_before_reset=1,
        clip=0.6,
        activations=["HardSigmoid", "Softsign"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    )
    layer("LSTM", 2, lengths, peepholes=True)
    layer("LSTM", 1, clip=0.5, peepholes=True)
    layer("LSTM", 1, input_forget=1)
    layer("LSTM", 1, activations=["Sigmoid", "LeakyRelu", "Elu"], activation_alpha=[0.2, 0.9])


def signals():
    case("DFT", floats(2, 6, 3, 2), np.int64(9), np.int64(1), inverse=1)
    case("DFT", floats(2, 3, 7, 1), np.int64(5), onesided=1)
    case("STFT", floats(2, 21, 1), np.int64(4), floats(7), np.int64(7))
    case("STFT", floats(1, 12, 2), np.int64(3), None, np.int64(6), onesided=0)
    case("MelWeightMatrix", np.int64(20), np.int64(64), np.int64(16000), np.float32(20), np.float32(7600))


def images():
    x = floats(2, 4, 5, 6)
    case("LRN", x, size=3, alpha=0.7, beta=0.6, bias=1.5)
    case("LpPool", x, p=3, kernel_shape=[2, 3], pads=[1, 0, 0, 1], strides=[2, 2], ceil_mode=1)
    case("GridSample", floats(1, 2, 3, 4, 2), floats(1, 2, 2, 3, 3), padding_mode="reflection")
    case(
        "Col2Im",
        floats(2, 8, 6),
        np.int64([4, 5]),
        np.int64([2, 2]),
        pads=[1, 0, 1, 1],
        strides=[2, 2],
        dilations=[1, 2],
    )
    deformed = floats(4, 2, 2, 2), floats(2, 16, 3, 4), floats(4), floats(2, 8, 3, 4)
    case("DeformConv", x, *deformed, group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 0, 0], dilations=[1, 2])
    regions = np.float32([[0.3, 1.1, 9.2, 7.4], [-3.1, 2.2, 4.3, 13.1], [4.2, 3.3, 4.4, 3.6]])
    pooled = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    case("RoiAlign", x, regions, np.int64([1, 0, 1]), **pooled)
    case("RoiAlign", x, regions, np.int64([1, 0, 1]), mode="max", sampling_ratio=2, **pooled)
    case("RoiAlign", x, regions, np.int64([1, 0, 1]), version=13, **pooled)
    case("MaxRoiPool", x, np.hstack([np.float32([[1], [0], [1]]), regions]), pooled_shape=[2, 3], spatial_scale=0.5)


def choices():
    boxes, scores = np.float32(RANDOM.random((2, 300, 4))), np.float32(RANDOM.random((2, 2, 300)))
    case("NonMaxSuppression", boxes, scores, np.int64([2**62]), np.float32([0.3]), np.float32([0.2]))
    case("NonMaxSuppression", boxes[:, :40], scores[..., :40], np.int64([5]), np.float32([0.2]), center_point_box=1)
    case("Unique", whole(0, 9, 40, dtype=np.int64), outputs="yfic", sorted=0)
    case("Unique", np.float32(whole(0, 2, 3, 30)), outputs="yfic", axis=1)
    case("Hardmax", floats(2, 3, 4), version=11)
    case("Det", floats(2, 6, 6))
    case("Det", np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 7]]))


def features():
    x = floats(3, 4)
    classical("Scaler", x, offset=[1.0, 2.0, 3.0, 4.0], scale=[0.5, 1.0, 2.0, -1.0])
    classical("Normalizer", x, norm="L1")
    classical(
        "Imputer",
        np.where(x > 0, x, np.float32("nan")),
        imputed_value_floats=[1.0, 2.0, 3.0, 4.0],
        replaced_value_float=np.nan,
    )
    classical("LinearRegressor", x, coefficients=floats(8).tolist(), intercepts=[1.0, 2.0], targets=2)
    classical(
        "LabelEncoder", whole(0, 5, 9, dtype=np.int64), keys_int64s=[3, 1], values_floats=[0.5, 7.0], default_float=9.0
    )
    classical("ArrayFeatureExtractor", x[0], np.int64([3, 0]))


def trees_and_ngrams():
    x = np.where(floats(12, 2) > 1, np.float32("nan"), np.float32(whole(-1, 2, 12, 2)))
    for modes, how in (("LEQ GT NEQ", "SUM"), ("LT GTE EQ", "AVERAGE")):
        first, second, third = (f"BRANCH_{mode}" for mode in modes.split())
        classical(
            "TreeEnsembleRegressor",
            x,
            n_targets=2,
            base_values=[1.0, -2.0],
            aggregate_function=how,
            nodes_treeids=[0, 0, 0, 0, 0, 1, 1, 1],
            nodes_nodeids=[0, 1, 2, 3, 4, 0, 1, 2],
            nodes_modes=[first, second, "LEAF", "LEAF", "LEAF", third, "LEAF", "LEAF"],
            nodes_featureids=[0, 1, 0, 0, 0, 1, 0, 0],
            nodes_values=[0.0] * 8,
            nodes_truenodeids=[1, 2, 0, 0, 0, 1, 0, 0],
            nodes_falsenodeids=[4, 3, 0, 0, 0, 2, 0, 0],
            nodes_missing_value_tracks_true=[1, 0, 0, 0, 0, 1, 0, 0],
            target_treeids=[0, 0, 0, 1, 1, 1, 1],
            target_nodeids=[2, 3, 4, 1, 1, 2, 2],
            target_ids=[0, 1, 0, 0, 1, 0, 1],
            target_weights=floats(7).tolist(),
        )
    pool = {"pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 2], "ngram_counts": [0, 2, 6], "ngram_indexes": [3, 0, 4, 1, 2]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    for mode in "IDF", "TFIDF":
        case("TfIdfVectorizer", whole(0, 3, 2, 11), mode=mode, weights=[0.5, 2.0, 3.0, 5.0, 7.0], **pool, **lengths)


if __name__ == "__main__":
    for cases in (recurrent, signals, images, choices, features, trees_and_ngrams):
        cases()
    np.savez_compressed(sys.argv[1], **ARRAYS)
