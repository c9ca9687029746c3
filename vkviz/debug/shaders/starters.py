"""Write a plain, working shader for a node, to start from. It is clear, and makes no attempt to be fast."""

import re

from vkviz_runtime import assets
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Node
from vkviz_runtime.kernel.source import GLSL_PREFIXES, GLSL_TYPES
from vkviz_runtime.ops.starters import AXES, Starter, filled, scalar_of
from vkviz_runtime.plan.plan import Plan
from vkviz_runtime.tensor import Storage, Tensor
from vkviz_runtime.tensor.layout import MAX_TEXTURE_RANK


def starter_shader(plan: Plan, node: Node) -> str:
    """For the storage, packing and types that the node has now, at any size."""
    if node.name not in plan.inference.operators or not node.outputs:
        raise InputError(f"{node.name} has no result yet, so there is no shader to write")
    operands = [None if name is None else plan.placed(name) for name in node.inputs]
    out = plan.placed(node.outputs[0])
    if any(each.rank > MAX_TEXTURE_RANK for each in (out, *operands) if each):
        raise InputError(f"a starter is written for tensors of up to {MAX_TEXTURE_RANK} dims; write this one by hand")
    if any(each.layout.stated_block for each in (out, *operands) if each):
        raise InputError("a starter is not written for tensors in blocks; override their packing, or write it by hand")
    declared = plan.inference.operators[node.name].starter(*operands, out=out)
    body = declared or _blank(operands, out)
    inputs = {name: each for name, each in zip(body.loaders, operands, strict=False) if each}
    tensors = {"out": out, **inputs}
    extensions = {GLSL_TYPES[each.stored].extension for each in tensors.values() if not each.layout.is_texture} - {""}
    local_size = (
        "local_size_x = 4, local_size_y = 4, local_size_z = 4" if out.layout.is_texture else "local_size_x = 64"
    )
    does = "computes" if declared else "is a frame for"
    parts = [
        "#version 450",
        *(f"#extension {extension} : require" for extension in sorted(extensions)),
        f"// This {does} {node.name!a}. An index is (W, H, C, N), innermost first. WATCH(value) shows any value.",
        *sorted({line for each in tensors.values() for line in GLSL_TYPES[each.stored].includes}),
        *_includes(body.text),
        f"\nlayout({local_size}) in;\n",
        f"layout(binding = {len(node.outputs) + len(inputs)}) uniform Facts {{",
        *(f"  {_facts(name, tensor)}" for name, tensor in tensors.items()),
        *(f"  {each};" for each in body.uniforms),
        "};\n",
        *(_access("in", name, each, number) for number, (name, each) in enumerate(inputs.items(), len(node.outputs))),
        *([filled("indices")] if "ravelled" in body.text else []),
        f"{scalar_of(out)} compute(ivec4 at) {{\n{body.text}}}\n",
        _access("out", "out", out, 0),
    ]
    return "\n".join(parts)


def _blank(operands: list[Tensor | None], out: Tensor) -> Starter:
    names = tuple(f"x{number}" for number in range(len(operands)))
    first = next((f"{name}(at)" for name, each in zip(names, operands, strict=True) if each), "0")
    return Starter(names, f"  return {scalar_of(out)}({first});  // the operator goes here\n")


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


def _access(side: str, name: str, tensor: Tensor, binding: int) -> str:
    glsl, layout = GLSL_TYPES[tensor.stored], tensor.layout
    return filled(
        f"{'texture' if layout.is_texture else 'buffer'}_{side}",
        **glsl._asdict(),
        **glsl.conversions(scalar_of(tensor), ""),
        x=name.removeprefix("load_"),
        loader=name,
        binding=binding,
        scalar=scalar_of(tensor),
        prefix=GLSL_PREFIXES[glsl.wide],
        dims=2 if layout.storage is Storage.TEXTURE2D else 3,
        packing=layout.packing,
        packed=AXES[layout.packing.axis],
    )
