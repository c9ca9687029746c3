"""Captures written by hand, as the reader would give them: buffers of bytes, SPIR-V, barriers and read-backs."""

import struct
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from vkviz.debug.captures.replacing import shader_from
from vkviz.formats.gfxr.capture import Barrier, Capture, ReadBack, RecordingDevice, Scope, Span, Submit
from vkviz_runtime.trace.commands import Access, Arguments, Binding, Dispatch, HostWrite
from vkviz_runtime.trace.dataflow import traced
from vkviz_runtime.trace.trace import Resource

COMPUTE, TRANSFER, ALL = 0x800, 0x1000, 0x10000
SHADER_READ, SHADER_WRITE, ANY = 0x20, 0x40, 0x18000
X = np.linspace(-3, 3, 48, dtype=np.float32).reshape(6, 8)


def source(body, y="float", x="float", head=""):
    return f"""#version 450
layout(local_size_x = 16) in;
layout(binding = 0) buffer Y {{ {y} y[]; }};
layout(binding = 1) buffer X {{ {x} x[]; }};
layout(push_constant) uniform P {{ int columns; int rows; int at; }};
{head}
void main() {{
  int i = int(gl_GlobalInvocationID.x);
  if (i < rows * columns) {{ {body}; }}
}}
"""


@cache
def shader(name, text):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_text(text)
        return shader_from(path)


def dispatch(name, body, target, origin=None, *, at=0, sizes=(8, 6), access=Access.WRITE, **declared):
    """A range is a resource's name, or that with an offset and a size."""
    spans = [(each, 0, None) if isinstance(each, str) else each for each in filter(None, (target, origin))]
    bindings = tuple(
        Binding(resource, Access.READ if number else access, number, 0, offset, size, "yx"[number])
        for number, (resource, offset, size) in enumerate(spans)
    )
    arguments = Arguments({}, struct.pack("<3i", *sizes, at), {})
    return Dispatch(shader(name, source(body, **declared)), bindings, (48, 1, 1), (16, 1, 1), arguments)


def upload(resource, array, offset=0):
    return HostWrite(resource, np.frombuffer(array.tobytes(), np.uint8), offset)


def barrier(position, source=(ALL, ANY), target=(ALL, ANY), span=None, since=None):
    return Barrier(position, 0, Scope(*source), Scope(*target), span, position if since is None else since)


def read_back(position, resource, array, offset=0, **more):
    content = np.frombuffer(array.tobytes(), np.uint8)
    return ReadBack(position, Span(resource, offset, content.nbytes), content.copy, **{"writer": position - 1, **more})


def capture(commands, sizes=None, *, barriers=None, **facts):
    """By default each buffer holds X, all after the uploads is one submit, and full barriers part its commands."""
    names = {each.resource: X.nbytes for command in commands for each in command.accesses} | (sizes or {})
    resources = {name: each if isinstance(each, Resource) else Resource.of_bytes(each) for name, each in names.items()}
    start = next(index for index, each in enumerate(commands) if not isinstance(each, HostWrite))
    facts = {"submits": [Submit(0, start, len(commands))], "devices": [RecordingDevice("a phone")]} | facts
    barriers = list(map(barrier, range(start + 1, len(commands)))) if barriers is None else barriers
    return Capture(traced(resources, commands), barriers=barriers, **facts)
