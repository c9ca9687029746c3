"""Write a plain, working shader for a node, to start from. It is clear, and makes no attempt to be fast."""

import re
from collections.abc import Iterable
from functools import cache
from string import Template
from typing import Any, NamedTuple

from vkviz_runtime import assets
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Node
from vkviz_runtime.kernel.source import GLSL_PREFIXES, GLSL_TYPES
from vkviz_runtime.ops.convolution import Convolution
from vkviz_runtime.ops.elementwise import Elementwise, narrowed
from vkviz_runtime.ops.reshaping import Reshaping
from vkviz_runtime.ops.strided import Strided, View
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Storage, Tensor
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK

_AXES = "xyzw"
_COMBINED = {
    "sum": "total + {}",
    "mean": "total + {}",
    "prod": "total * {}",
    "max": "max(total, {})",
    "min": "min(total, {})",
}


class _Body(NamedTuple):
    names: tuple[str, ...]  # of the operands, present or not
    text: str
    uniforms: tuple[str, ...] = ()
    is_right: bool = True


def starter_shader(plan: Plan, node: Node) -> str:
    """For the storage, packing and types that the node has now, at any size."""
    if node.name not in plan.inference.operators or not node.outputs:
        raise InputError(f"{node.name} has no result yet, so there is no shader to write")
    operands = [None if name is None else plan.placed(name) for name in node.inputs]
    out = plan.placed(node.outputs[0])
    if any(each.rank > MAX_TEXTURE_RANK for each in (out, *operands) if each):
        raise InputError(f"a starter is written for tensors of up to {MAX_TEXTURE_RANK} dims; write this one by hand")
    body = _body(plan.inference.operators[node.name], operands, out) or _blank(operands, out)
    inputs = {name: each for name, each in zip(body.names, operands, strict=False) if each}
    tensors = {"out": out, **inputs}
    extensions = {GLSL_TYPES[each.stored].extension for each in tensors.values() if not each.layout.is_texture} - {""}
    local_size = (
        "local_size_x = 4, local_size_y = 4, local_size_z = 4" if out.layout.is_texture else "local_size_x = 64"
    )
    does = "computes" if body.is_right else "is a frame for"
    parts = [
        "#version 450",
        *(f"#extension {extension} : require" for extension in sorted(extensions)),
        f"// This {does} {node.name!a}. An index is (W, H, C, N), innermost first. WATCH(value) shows any value.",
        *_includes(body.text),
        f"\nlayout({local_size}) in;\n",
        f"layout(binding = {len(node.outputs) + len(inputs)}) uniform Facts {{",
        *(f"  {_facts(name, tensor)}" for name, tensor in tensors.items()),
        *(f"  {each};" for each in body.uniforms),
        "};\n",
        *(_access("in", name, each, number) for number, (name, each) in enumerate(inputs.items(), len(node.outputs))),
        *([_template("indices").template] if "ravelled" in body.text else []),
        f"{_scalar(out)} compute(ivec4 at) {{\n{body.text}}}\n",
        _access("out", "out", out, 0),
    ]
    return "\n".join(parts)


def _body(operator: Any, operands: list[Tensor | None], out: Tensor) -> _Body | None:
    present, result = [each for each in operands if each], _scalar(out)
    if not present:
        return None
    x, has = present[0], [each is not None for each in (*operands, None, None)]
    if isinstance(operator, Elementwise):
        return _elementwise(operator, present, out)
    if isinstance(operator, Reshaping) or (operator.kind == "cast" and not operator.attributes["through_bfloat16"]):
        return _Body(
            ("x",), f"  return {result}({narrowed('x(unravelled(ravelled(at, out_sizes), x_sizes))', out.dtype)});\n"
        )
    if isinstance(operator, Strided):
        return _Body(("x",), f"  return x({_source_index(operator.view(x.shape), out)});\n")
    if operator.kind == "softmax":
        finish = "x(at) - peak - log(total)" if operator.log else "exp(x(at) - peak) / total"
        return _Body(("x",), _filled("softmax", axis=_AXES[x.axis(operator.dim)], finish=finish))
    if operator.kind in ("layer_norm", "rms_norm"):
        count = len(operator.shape) if getattr(operator, "shape", None) else x.axis(operator.first_dim) + 1
        centred = "count" if operator.kind == "layer_norm" else "0"
        affine = " * weight(at)" * has[1] + " + bias(at)" * has[2]
        text = _filled("norm", spanned=_spanned(range(count)), centred=centred, affine=affine)
        return _Body(("x", "weight", "bias"), text, ("float eps",))
    if operator.kind in _COMBINED:
        combined = _COMBINED[operator.kind].format("x(first + unravelled(i, row))")
        spanned = _spanned(map(x.axis, operator.reduced_dims(x.rank)))
        finish = "total / count" if operator.kind == "mean" else "total"
        return _Body(("x",), _filled("reduce", spanned=spanned, result=result, combined=combined, finish=finish))
    if operator.kind == "matmul" and min(x.rank, present[1].rank) > 1:
        text = _filled(
            "matmul",
            depth="y" if operator.transpose_a else "x",
            a_at="at.y, k" if operator.transpose_a else "k, at.y",
            b_at="k, at.x" if operator.transpose_b else "at.x, k",
            biased=" + beta * bias(at)" * has[2],
        )
        return _Body(("a", "b", "bias"), text, ("float alpha", "float beta"))
    if isinstance(operator, Convolution) and not operator.transposed and x.rank == present[1].rank == MAX_TEXTURE_RANK:
        window, _ = operator.geometry(x.shape, present[1].shape)
        pairs = {name: "ivec2({1}, {0})".format(*getattr(window, name)) for name in ("stride", "dilation", "before")}
        text = _filled("convolution", biased="bias(ivec4(at.z, 0, 0, 0))" if has[2] else "0.0", **pairs)
        return _Body(("x", "weight", "bias"), text, ("int groups", "float low", "float high"))
    return None


def _elementwise(operator: Elementwise, operands: list[Tensor], out: Tensor) -> _Body:
    in_floats = operator.computed_as(*(each.spec for each in operands)).is_float
    kind, names = "float" if in_floats else "int", "abc"[: len(operands)]
    formula = re.sub(r"\bT\(", f"{kind}(", operator.formula if in_floats else operator.integer_formula)
    loads = f"{kind} {', '.join(f'{name} = {kind}(load_{name}(at))' for name in names)};"
    text = _filled("elementwise", operands=loads, result=_scalar(out), formula=narrowed(formula, out.dtype))
    return _Body(tuple(f"load_{name}" for name in names), text, tuple(f"{kind} {name}" for name in operator.attributes))


def _blank(operands: list[Tensor | None], out: Tensor) -> _Body:
    names = tuple(f"x{number}" for number in range(len(operands)))
    first = next((f"{name}(at)" for name, each in zip(names, operands, strict=True) if each), "0")
    return _Body(names, f"  return {_scalar(out)}({first});  // the operator goes here\n", is_right=False)


def _source_index(view: View, out: Tensor) -> str:
    terms = [
        " + ".join(
            filter(None, (str(start) * bool(start), f"{step} * " * (step != 1) + f"at.{_AXES[out.axis(follows)]}"))
        )
        if step
        else str(start)
        for follows, start, step in reversed(view.walks)
    ]
    return f"ivec4({', '.join((*terms, *'0000')[:MAX_TEXTURE_RANK])})"


def _spanned(axes: Iterable[int]) -> str:
    chosen = set(axes)
    return f"bvec4({', '.join(str(axis in chosen).lower() for axis in range(MAX_TEXTURE_RANK))})"


def _includes(text: str) -> list[str]:
    """vkviz's own functions, which keep PyTorch's answers at the edges, if the formula calls one."""
    libraries = [f"lib/{name}.glsl" for name in ("math", "transcendental")]
    sources = "".join((assets.folder("shaders") / name).read_text(encoding="utf-8") for name in libraries)
    defined = {*re.findall(r"^\w+ (\w+)\(", sources, re.MULTILINE), "INFINITY", "NAN", "PI", "LN2"}
    if defined.isdisjoint(re.findall(r"\w+", text)):
        return []
    includes = (f'#include "{name}"' for name in ("lib/numbers.glsl", *libraries))
    return ["#extension GL_EXT_control_flow_attributes : require", *includes]


def _facts(name: str, tensor: Tensor) -> str:
    name = name.removeprefix("load_")
    return f"ivec4 {name}_sizes; " + (f"ivec3 {name}_limits;" if tensor.layout.is_texture else f"ivec4 {name}_strides;")


def _scalar(tensor: Tensor) -> str:
    return "float" if tensor.stored.is_float else "int"


def _access(side: str, name: str, tensor: Tensor, binding: int) -> str:
    glsl, layout = GLSL_TYPES[tensor.stored], tensor.layout
    return _filled(
        f"{'texture' if layout.is_texture else 'buffer'}_{side}",
        **glsl._asdict(),
        x=name.removeprefix("load_"),
        loader=name,
        binding=binding,
        scalar=_scalar(tensor),
        prefix=GLSL_PREFIXES[glsl.wide],
        dims=2 if layout.storage is Storage.TEXTURE2D else 3,
        packing=layout.packing,
        packed=_AXES[layout.packing.axis],
    )


def _filled(name: str, **fields: object) -> str:
    return _template(name).substitute(fields)


@cache
def _template(name: str) -> Template:
    return Template((assets.folder("shaders") / "starters" / f"{name}.glsl").read_text(encoding="utf-8"))
