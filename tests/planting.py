"""Plant faults: with a shader in place of a node's, or by altering a run's tensors."""

import numpy as np

import vkviz
from vkviz_runtime.graph import UserShader


def buffer_shader(folder, body, inputs=("x",), local=8, head="", name="planted", **options):
    """`body` sees `i`, the result `y` and the inputs. An input is a name, or a type and a name."""
    operands = [each.split() if " " in each else ("float", each) for each in ("y", *inputs)]
    lines = ["#version 450", head, f"layout(local_size_x = {local}) in;"]
    lines += [
        f"layout(binding = {number}) buffer B{number} {{ {kind} {operand}[]; }};"
        for number, (kind, operand) in enumerate(operands)
    ]
    return _written(
        folder, name, [*lines, "void main() {", "int i = int(gl_GlobalInvocationID.x);", body, "}"], options
    )


def endless_shader(folder):
    """It takes days: lavapipe would cut a loop with no end short."""
    body = "float s = x[0]; for (int k = 0; k < 60000; ++k) s = sin(s) + x[k % 8]; if (s == 1e9) y[0] = s;"
    return buffer_shader(folder, body, local=64, global_size=(64000, 60000))


def texture_shader(folder, body, inputs=("x",), local=(4, 4, 1), head="", name="planted", **options):
    """`body` sees the texel `p`, the image `y` and a sampler for each input."""
    operands = [each.split() if " " in each else ("sampler3D", each) for each in inputs]
    sizes = ", ".join(f"local_size_{axis} = {size}" for axis, size in zip("xyz", local, strict=True))
    lines = ["#version 450", head, f"layout({sizes}) in;", "layout(binding = 0, rgba32f) uniform writeonly image3D y;"]
    lines += [f"layout(binding = {number}) uniform {kind} {x};" for number, (kind, x) in enumerate(operands, 1)]
    return _written(
        folder, name, [*lines, "void main() {", "ivec3 p = ivec3(gl_GlobalInvocationID);", body, "}"], options
    )


def _written(folder, name, lines, options):
    path = folder / f"{name}.comp"
    path.write_text("\n".join(lines))
    return UserShader(path, **options)


def findings_of(graph, against=None, **options):
    with vkviz.Session(graph, **options) as session:
        return session.compare(against)


def altered_dump(graph, path, changes, **options):
    """As a device would have left it that got these tensors wrong: all that follows is computed from them."""
    with vkviz.Session(graph, **options) as session:
        session.run()
        for name, change in changes.items():
            session.edit(name, change(session.tensor(name)))
        tensors = dict(session.written())
    np.savez(path, **tensors)
    return path


def errors(findings):
    return [(each.node, each.kind.value) for each in findings if each.severity == "error"]


def assert_first(findings, node, kind, pattern, *words):
    first = findings[0]
    assert (first.severity, first.node, first.kind, first.pattern) == ("error", node, kind, pattern), findings
    for word in words:
        assert word in f"{first.message} {first.advice}", first
