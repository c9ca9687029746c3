"""A trace with no graph: three dispatches, one of them in place, with a copy and a fill between them."""

import numpy as np

from vkviz_runtime.trace.commands import Access, Binding, Copy, Dispatch, Fill, Shader
from vkviz_runtime.trace.dataflow import traced

X = np.arange(64, dtype=np.float32).reshape(8, 8)


def dispatch(name, formula, *bindings):
    buffers = "".join(
        f"layout(binding = {number}) buffer B{number} {{ float {resource}[]; }};\n"
        for number, (resource, _) in enumerate(bindings)
    )
    body = f"void main() {{\n  uint i = gl_GlobalInvocationID.x;\n  {formula};\n}}\n"
    shader = Shader(name, f"#version 450\nlayout(local_size_x = 16) in;\n{buffers}\n{body}")
    bound = tuple(Binding(resource, access, number) for number, (resource, access) in enumerate(bindings))
    return Dispatch(shader, bound, (64, 1, 1), (16, 1, 1))


def in_place_trace():
    commands = [
        dispatch("double", "y[i] = 2 * x[i]", ("y", Access.WRITE), ("x", Access.READ)),
        Copy("y", "z", size=256),
        dispatch("square", "y[i] *= y[i]", ("y", Access.READ_WRITE)),
        Fill("z", 1, size=128),
        dispatch("add", "x[i] = y[i] + z[i]", ("x", Access.WRITE), ("y", Access.READ), ("z", Access.READ)),
    ]
    return traced({"x": X, "y": np.zeros_like(X), "z": np.zeros_like(X)}, commands)
