"""What an operator declares of its starter: a plain shader that a user can begin from."""

from collections.abc import Iterable, Sequence
from string import Template
from typing import NamedTuple

from vkviz_runtime import assets
from vkviz_runtime.kernel.source import narrowed
from vkviz_runtime.tensor import Tensor

AXES = "xyzw"


class Starter(NamedTuple):
    loaders: Sequence[str]  # the function that reads each operand, present or not
    text: str  # the body of `compute(ivec4 at)`
    uniforms: Sequence[str] = ()


def filled(template: str, **fields: object) -> str:
    path = assets.folder("shaders") / "starters" / f"{template}.glsl"
    return Template(path.read_text(encoding="utf-8")).substitute(fields)


def scalar_of(tensor: Tensor) -> str:
    return "float" if tensor.stored.is_float else "int"


def spanned(axes: Iterable[int]) -> str:
    chosen = set(axes)
    return f"bvec4({', '.join(str(axis in chosen).lower() for axis in range(len(AXES)))})"


def in_same_order(out: Tensor) -> Starter:
    element = narrowed("x(unravelled(ravelled(at, out_sizes), x_sizes))", out.dtype)
    return Starter(("x",), f"  return {scalar_of(out)}({element});\n")
