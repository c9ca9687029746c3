"""The line of each instruction, with debug information and without."""

import subprocess

import pytest

from vkviz_runtime.spirv.lines import listing_of
from vkviz_runtime.spirv.module import Module
from vkviz_runtime.trace.commands import Shader, ShaderOrigin

SOURCE = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer Values { float y[]; };
shared float parts[8];
int half_of(int n) { return n / 2; }
void main() {
  uint own = gl_LocalInvocationID.x;
  float first = pow(y[own], y[9]);
  parts[own] = y[8];
  for (int k = 0; k < half_of(y.length()); ++k) {
    barrier();
    first += parts[k % 8];
  }
  y[own] = tanh(first);
}
"""
WORDS = {"Pow": "pow(", "Tanh": "tanh(", "OpControlBarrier": "barrier()", "OpSLessThan": " < ", "OpSMod": "% 8"}


def compiled(*options):
    command = ["glslc", "-fshader-stage=compute", *options, "-", "-o", "-"]
    return subprocess.run(command, input=SOURCE.encode(), capture_output=True, check=True).stdout


def landmarks(listing):
    instructions = enumerate(Module(listing.spirv).instructions)
    named = ((each.operands.get("instruction", each.op), position) for position, each in instructions)
    return {name: listing.place(position) for name, position in named if name in WORDS}


@pytest.mark.parametrize("options", [["-g"], [], ["-O"]])
def test_each_instruction_has_its_line(options):
    listing = listing_of(Shader("sum.spv", spirv=compiled(*options)))
    assert listing.is_decompiled == (options != ["-g"])
    assert landmarks(listing).keys() == WORDS.keys()
    for name, place in landmarks(listing).items():
        assert WORDS[name] in listing.text(place)
    assert "#line" not in listing.main_text


def test_a_source_alone_is_compiled_with_its_lines():
    listing = listing_of(Shader("sum", SOURCE, origin=ShaderOrigin.VKVIZ))
    assert (listing.main_text, landmarks(listing)["Tanh"]) == (SOURCE, ("sum.glsl", 14))


def test_without_a_decompiler_a_line_is_an_instruction(monkeypatch):
    shader = Shader("bare.spv", spirv=compiled())
    monkeypatch.setenv("PATH", "")
    listing = listing_of(shader)
    assert listing.main_file == "bare.spv (disassembled)"
    assert listing.text(landmarks(listing)["OpControlBarrier"]).startswith("OpControlBarrier")
