"""ONNX's random operators."""

import zlib
from typing import Any

from vkviz.formats.draft import Call, Table, call
from vkviz.formats.onnx.arguments import optional_type
from vkviz.formats.onnx.weights import element_type
from vkviz_runtime.graph import Ref


def _seed(given: float | None, node: str) -> int:
    """Without one, each node still draws its own numbers."""
    return zlib.crc32((node if given is None else repr(given)).encode())


def _normal(like: Ref | None = None, *, node: str, mean: float = 0, scale: float = 1, **rest: Any) -> Call:
    return _random("normal", mean, scale, like, node, **rest)


def _uniform(like: Ref | None = None, *, node: str, low: float = 0, high: float = 1, **rest: Any) -> Call:
    return _random("uniform", low, high - low, like, node, **rest)


def _random(
    distribution: str,
    offset: float,
    scale: float,
    like: Ref | None,
    node: str,
    *,
    shape: Any = None,
    dtype: int = 0,
    seed: float | None = None,
) -> Call:
    how = {"distribution": distribution, "offset": offset, "scale": scale, "seed": _seed(seed, node)}
    return call("random_numbers", like, shape=shape, dtype=optional_type(dtype), **how)


SAMPLING: Table = {
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
    "Bernoulli": lambda x, *, node, dtype=0, seed=None: call(
        "bernoulli", x, dtype=optional_type(dtype), seed=_seed(seed, node)
    ),
    "Multinomial": lambda x, *, node, dtype=6, sample_size=1, seed=None: call(
        "multinomial", x, count=sample_size, dtype=element_type(dtype), seed=_seed(seed, node)
    ),
}
