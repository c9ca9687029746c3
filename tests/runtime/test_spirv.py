"""Reading and reflecting SPIR-V."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import vkviz_runtime.spirv
from vkviz_runtime.errors import InputError
from vkviz_runtime.spirv.accesses import Effect
from vkviz_runtime.spirv.grammar import grammar
from vkviz_runtime.spirv.instruction import SpirvError
from vkviz_runtime.spirv.module import Module, binary_of
from vkviz_runtime.spirv.reflection import reflect, shared_bytes

SHADER = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_buffer_reference : require
layout(local_size_x_id = 7, local_size_y = 2) in;
layout(constant_id = 0) const int N = 3;
layout(buffer_reference) buffer Far { float far[]; };
layout(push_constant) uniform Push { Far address; int64_t wide; int spare; };
layout(set = 0, binding = 0) buffer A { float only_read[]; };
layout(set = 0, binding = 1) buffer B { float only_written[]; };
layout(set = 0, binding = 2) buffer C { float in_place[]; };
layout(set = 0, binding = 3) buffer D { float unused[]; };
layout(set = 1, binding = 0) buffer E { float measured[]; };
layout(set = 1, binding = 1) buffer F { uint counted; };
layout(set = 1, binding = 2) uniform G { mat4 turn; };
layout(set = 2, binding = 0, r32f) uniform image2D stored[2];
layout(set = 2, binding = 1) uniform sampler3D passed;
layout(set = 2, binding = 2) uniform texture2DArray separate;
layout(set = 2, binding = 3) uniform sampler nearest;
layout(set = 2, binding = 4) uniform samplerBuffer texels;
shared float row[N * 2];

float fetched(sampler3D image) { return texelFetch(image, ivec3(0), 0).x; }

void main() {
  int i = int(gl_LocalInvocationIndex);
  row[i] = abs(only_read[i]) + fetched(passed) + turn[i].x + float(wide + 0x123456789l) + measured.length();
  barrier();
  switch (i) { case 5: in_place[i] *= 2.5; break; default: atomicAdd(counted, 1); }
  only_written[i] = row[0] + address.far[i] + texelFetch(texels, i).x;
  imageStore(stored[1], ivec2(i), textureLod(sampler2DArray(separate, nearest), vec3(0), 0));
}
"""


def compiled(*options):
    command = ["glslc", "-fshader-stage=compute", *options, "-", "-o", "-"]
    return subprocess.run(command, input=SHADER.encode(), capture_output=True, check=True).stdout


def spelled(operand):
    if isinstance(operand, dict):
        return ["|".join(operand) or "None", *spelled(tuple(operand.values()))]
    return [word for each in operand for word in spelled(each)] if isinstance(operand, tuple) else [str(operand)]


@pytest.mark.parametrize(("vulkan", "version", "level"), [("1.0", (1, 0), "-O0"), ("1.3", (1, 6), "-O")])
def test_every_operand_is_read_as_the_disassembler_reads_it(vulkan, version, level):
    options = f"--target-env=vulkan{vulkan}", level
    binary, listing = compiled(*options), compiled(*options, "-S").decode()
    module = Module(binary)
    lines = [shlex.split(each) for each in re.sub(r"(?m)(^| );.*", "", listing).splitlines() if each.strip()]
    assert module.version == version
    assert binary_of(module.header, module.instructions) == binary
    ids = {}  # the listing has names for them
    for instruction, line in zip(module.instructions, lines, strict=True):
        operands = dict(instruction.operands)
        ours = [str(operands.pop("result")), "="] if "result" in operands else []
        ours += [instruction.op, *spelled(tuple(operands.values()))]
        if instruction.op == "OpConstant" and line[3] == "%float":
            line[-1] = str(np.float32(line[-1]).view(np.uint32))
        for word, theirs in zip(ours, line, strict=True):
            assert (ids.setdefault(theirs, word) if theirs[:1] == "%" else theirs) in (word, word[2:]), line


@pytest.mark.parametrize("vulkan", ["1.0", "1.3"])
def test_descriptors_are_reflected_with_what_the_code_does_to_them(vulkan):
    module = Module(compiled(f"--target-env=vulkan{vulkan}"))
    interface, both = reflect(module, {7: bytes([9, 0, 0, 0])}), Effect.READ | Effect.WRITE
    assert {
        each.name: (each.set, each.binding, each.type, each.dim, each.effect) for each in interface.descriptors
    } == {
        "only_read": (0, 0, "storage buffer", "", Effect.READ),
        "only_written": (0, 1, "storage buffer", "", Effect.WRITE),
        "in_place": (0, 2, "storage buffer", "", both),
        "measured": (1, 0, "storage buffer", "", Effect.NONE),
        "counted": (1, 1, "storage buffer", "", both),
        "turn": (1, 2, "uniform buffer", "", Effect.READ),
        "stored": (2, 0, "storage image", "2D", Effect.WRITE),
        "passed": (2, 1, "combined image sampler", "3D", Effect.READ),
        "separate": (2, 2, "sampled image", "2DArray", Effect.READ),
        "nearest": (2, 3, "sampler", "", Effect.READ),
        "texels": (2, 4, "uniform texel buffer", "Buffer", Effect.READ),
    }
    assert interface.push == (("address", "", (0,), True), ("wide", "q", (8,), True), ("spare", "i", (16,), False))
    assert (interface.local_size, interface.local_ids) == ((9, 2, 1), (7, None, None))
    assert shared_bytes(module, {0: bytes([5, 0, 0, 0])}) == 40


def test_either_byte_order_is_read():
    binary = compiled()
    assert Module(np.frombuffer(binary, "<u4").byteswap().tobytes()).instructions == Module(binary).instructions


def test_a_module_that_is_cut_short_is_refused():
    binary = compiled()
    for length in [*range(0, len(binary), 396), len(binary) - 4]:
        with pytest.raises(SpirvError):
            reflect(Module(binary[:length]))


def test_a_type_that_holds_itself_is_refused():
    module = Module(compiled())
    array = module.by_op["OpTypeArray"][0]
    endless = module.new_instruction("OpTypeArray", array["result"], array["result"], array["length"])
    with pytest.raises(SpirvError, match="comes before one of its parts"):
        Module(binary_of(module.header, [endless if each is array else each for each in module.instructions]))


def test_a_damaged_module_is_read_or_refused_with_a_reason():
    whole, random, refusals = np.frombuffer(compiled("-O"), np.uint32), np.random.default_rng(0), 0
    for _ in range(200):
        damaged = whole.copy()
        damaged[random.integers(len(whole))] = random.choice([random.choice(whole), random.integers(100), 2**32 - 1])
        try:
            module = Module(damaged.tobytes())
            reflect(module), shared_bytes(module, {})
        except InputError:
            refusals += 1
    assert 50 < refusals < 200


def test_the_source_names_only_instructions_that_exist():
    """They are strings, which no type checker sees."""
    source = "".join(path.read_text() for path in Path(vkviz_runtime.spirv.__file__).parent.glob("*.py"))
    known = {line.split()[0] for line in grammar().instructions.values()}
    prefixes = {"OpType", "OpImageQuery", "OpAtomic", "OpCooperative"}
    assert set(re.findall(r'"(Op[A-Z]\w*)"', source)) - known == prefixes
