"""ONNX's loss and optimisers, and the operators of its classical models that work on numbers alone."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from vkviz.formats.draft import Call, Table, UnsupportedError, call, refuse_unless
from vkviz.formats.onnx.arguments import as_number
from vkviz.formats.onnx.trees import tree_ensemble, tree_regressor
from vkviz_runtime.graph import Ref, Weight
from vkviz_runtime.tensor import Array

_MOST_FEATURES = 2**22
_OPTIMISERS_NAMES = {
    "alpha": "alpha",
    "beta": "beta",
    "epsilon": "eps",
    "norm_coefficient": "decay",
    "norm_coefficient_post": "decay_after",
    "decay_factor": "slowing",
}


def _step(rule: str, rate: Ref, step: Ref, *operands: Ref, **how: float) -> Call:
    named = {_OPTIMISERS_NAMES[key]: value for key, value in how.items()}
    return call("optimiser_step", *operands, rule=rule, rate=as_number(rate), step=as_number(step), **named)


def _floats(numbers: Any, *shape: int) -> Weight:
    array = np.asarray(numbers, np.float32)
    refuse_unless(not shape or array.size % shape[0] == 0, "its coefficients do not fit its targets")
    return Weight.of(array.reshape(shape or array.shape))


def _regressor(
    x: Ref, *, coefficients: Any, intercepts: Any = None, targets: int = 1, post_transform: str = "NONE"
) -> Call:
    refuse_unless(
        post_transform == "NONE" and targets > 0, f"it has {targets} targets and the transform {post_transform}"
    )
    return call("matmul", x, _floats(coefficients, targets, -1), intercepts and _floats(intercepts), transpose_b=True)


def _imputer(
    x: Ref,
    *,
    imputed_value_floats: Any = None,
    replaced_value_float: float = 0,
    imputed_value_int64s: Any = None,
    replaced_value_int64: int = 0,
) -> Call:
    if imputed_value_floats:
        return call("impute", x, replaced_value_float, _floats(imputed_value_floats))
    return call("impute", x, replaced_value_int64, Weight.of(np.asarray(imputed_value_int64s, np.int64)))


def _label_encoder(
    x: Ref,
    *,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_string: str = "",
    default_tensor: Weight | None = None,
    **tables: Any,
) -> Call:
    def table(role: str) -> Array:
        for suffix, dtype in (("int64s", np.int64), ("floats", np.float32)):
            if f"{role}_{suffix}" in tables:
                return np.asarray(tables[f"{role}_{suffix}"], dtype)
        tensor = tables.get(f"{role}_tensor")
        if not isinstance(tensor, Weight):
            raise UnsupportedError(f"its {role} are no numbers")
        return tensor.read()

    keys, values = table("keys"), table("values")
    absent = default_tensor.read() if default_tensor else default_float if values.dtype.kind == "f" else default_int64
    return call("look_up", x, Weight.of(keys), Weight.of(np.insert(values, 0, absent)))


def _term_frequencies(
    x: Ref,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: Any = (),
) -> Call:
    """The pool lists the 1-grams, then the 2-grams and so on, from the places in `ngram_counts`."""
    pools, places = [], iter(ngram_indexes)
    for n, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), start=1):
        items = np.asarray(pool_int64s[start:end], np.int64)
        refuse_unless(items.size % n == 0, f"its pool does not hold whole {n}-grams")
        ngrams, own = items.reshape(-1, n), np.fromiter(itertools.islice(places, items.size // n), np.int64)
        if own.size and min_gram_length <= n <= max_gram_length:
            pools += [Weight.of(ngrams), Weight.of(own)]
    size, by_place = max(ngram_indexes, default=0) + 1, dict(zip(ngram_indexes, weights, strict=False))
    refuse_unless(size <= _MOST_FEATURES, f"it has {size:,} features, and the limit is {_MOST_FEATURES:,}")
    capped, is_weighted = {"TF": (False, False), "IDF": (True, True), "TFIDF": (False, True)}[mode]
    factors = [by_place.get(place, 1) for place in range(size)] if is_weighted and weights else ()
    return call("count_ngrams", x, *pools, size=size, skips=max_skip_count, capped=capped, weights=factors)


_OPTIMISERS: Table = {
    "Momentum": lambda *operands, mode, **how: _step(
        {"standard": "momentum", "nesterov": "nesterov"}[mode], *operands, **how
    ),
    "Adagrad": partial(_step, "adagrad"),
    "Adam": partial(_step, "adam"),
}
_CLASSICAL: Table = {
    "ArrayFeatureExtractor": lambda x, positions: call("pick_features", x, positions),
    "Binarizer": lambda x, *, threshold=0.0: call("step", x, limit=threshold),
    "Imputer": _imputer,
    "LabelEncoder": _label_encoder,
    "LinearRegressor": _regressor,
    "Normalizer": lambda x, *, norm="MAX": call("lp_normalize", x, p={"L1": 1, "L2": 2}[norm]),
    "TreeEnsemble": tree_ensemble,
    "TreeEnsembleRegressor": tree_regressor,
    "Scaler": lambda x, *, offset, scale: call("standardize", x, _floats(offset), _floats(scale)),
}
LEARNING: Table = {
    "TfIdfVectorizer": _term_frequencies,
    "NegativeLogLikelihoodLoss": lambda *operands, reduction="mean", ignore_index=None: call(
        "negative_log_likelihood", *operands, reduction=reduction, skipped=ignore_index
    ),
    **{f"ai.onnx.preview.training.{name}": row for name, row in _OPTIMISERS.items()},
    **{f"ai.onnx.ml.{name}": row for name, row in _CLASSICAL.items()},
}
