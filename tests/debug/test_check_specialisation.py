"""Sizes that follow a shader's specialisation constants."""

import struct

import numpy as np
import pytest

import vkviz
from planting import buffer_shader
from vkviz.debug.attaching import with_shaders
from vkviz.debug.check import check, find_target
from vkviz_runtime.errors import InputError
from vkviz_runtime.kernel.user_module import UserModule
from vkviz_runtime.spirv.constants import Constants
from vkviz_runtime.spirv.grammar import opcode
from vkviz_runtime.spirv.module import Module, binary_of
from vkviz_runtime.spirv.reflection import reflect

BASELINE = find_target("android-baseline")  # 16,384 bytes of shared memory
N = "layout(constant_id = 0) const int N = 1;"
WIDE = "#extension GL_EXT_shader_explicit_arithmetic_types : require\n"
HEAD = f"""{WIDE}{N}
layout(constant_id = 1) const int M = 1;
layout(constant_id = 2) const uint U = 1u;
layout(constant_id = 3) const bool B = true;
"""
EXPRESSIONS = [
    *(f"N {sign} M" for sign in "+-*/&|^"),
    *(f"int(U {sign} uint(M))" for sign in "/%"),
    *(
        f"{left} {sign} {right} ? 3 : 4"
        for sign in ("<", "<=", ">", ">=", "==", "!=")
        for left, right in ("NM", ("U", "uint(M)"))
    ),
    *(f"(B {sign} (N > 0)) ? 3 : 4" for sign in ("&&", "||", "^^", "==")),
    *("-N", "~N", "N << 3", "N >> 2", "int(U >> 2)", "(N & 255) % 7", "int(!B)"),
    *("int(int16_t(N))", "int(int8_t(N) * int8_t(3))", "int((int64_t(N) << 20) >> 24)"),
    *("(ivec3(N, M, 2) * ivec3(M, 5, N)).z", "(ivec3(N, M, 2).zxy + ivec3(1)).y"),
]


def negation(shader, size=8):
    graph = vkviz.Graph()
    graph.output(graph.input("x", (size,)).neg(name="neg"))
    return with_shaders(graph.built(), {"neg": shader})


def tiled(folder, declaration, element="s[i]", **values):
    body = f"{element} = x[i]; barrier(); y[i] = -{element};"
    return negation(buffer_shader(folder, body, head=f"{N}\n{declaration}", values=values))


@pytest.mark.parametrize("values", [(-7, 2, 2**32 - 3, 0), (2**31 - 70000, -3, 5, 1), (9, 9, 9, 1)])
def test_each_operation_gives_what_the_driver_makes_of_it(tmp_path, values):
    head = HEAD + "\n".join(f"const int e{at} = {text};" for at, text in enumerate(EXPRESSIONS))
    body = "".join(f"y[{2 * at}] = e{at} >> 16; y[{2 * at + 1}] = e{at} & 65535;" for at in range(len(EXPRESSIONS)))
    body += "if (x[0] > 1e9) y[0] = float(int16_t(x[0]) * int8_t(x[1]));"  # or glslc omits their capabilities
    shader = buffer_shader(
        tmp_path, body, head=head, local=1, values=dict(zip("NMUB", values, strict=True)), global_size=(1,)
    )
    with vkviz.Session(negation(shader, 2 * len(EXPRESSIONS))) as session:
        on_device = session.run()["output_0"].astype(np.int64).reshape(-1, 2) @ [2**16, 1]
    module = UserModule.read(shader.path).spirv
    constants = Constants(module, {at: struct.pack("<I", value % 2**32) for at, value in enumerate(values)})
    ids = {name: key for key, name in module.names.items()}
    ours = {text: constants.integer(ids[f"e{at}"], text) for at, text in enumerate(EXPRESSIONS)}
    assert ours == dict(zip(EXPRESSIONS, on_device.tolist(), strict=True))


@pytest.mark.parametrize(
    ("declaration", "element", "largest"),
    [
        ("shared float s[N << 2];", "s[i]", 1024),
        ("shared float s[N > 100 ? N * N : 8];", "s[i]", 100),
        ("shared float s[gl_WorkGroupSize.x * N];", "s[i]", 512),
        ("struct Row { float first; vec4 rest[N | 1]; }; shared Row s[2];", "s[0].rest[i].x", 511),
        ("shared vec3 s[N];", "s[i].x", 1024),
    ],
)
def test_shared_memory_is_judged_as_specialised(tmp_path, declaration, element, largest):
    declaration = f"layout(local_size_x = 8) in;\n{declaration}"
    assert check(tiled(tmp_path, declaration, element, N=largest), BASELINE).verdict == "clean"
    (finding,) = check(tiled(tmp_path, declaration, element, N=largest + 1), BASELINE)
    assert "maxComputeSharedMemorySize" in finding.message


def test_push_constants_are_judged_as_specialised(tmp_path):
    def weighted(count):
        head = f"{N} layout(push_constant) uniform P {{ float w[N * 2]; }};"
        return negation(buffer_shader(tmp_path, "y[i] = w[i];", head=head, values={"N": count, "w": (1.0,) * 64}))

    assert check(weighted(16), BASELINE).verdict == "clean"
    assert "136 bytes of push constants" in check(weighted(17), BASELINE)[0].message


@pytest.mark.parametrize(("length", "value"), [("64 / N", 0), ("1 << N", 32), ("8 + N % 3", -1)])
def test_an_undefined_size_is_not_judged(tmp_path, length, value):
    report = check(tiled(tmp_path, f"shared float s[{length}];", N=value), BASELINE)
    assert (report, report.verdict) == ([], "incomplete")
    assert "the length of s has no defined value" in report.unjudged[0]


def test_an_undefined_value_that_is_not_chosen_does_no_harm(tmp_path):
    graph = tiled(tmp_path, "shared float s[N != 0 ? 64 / N : 8];", N=0)
    assert check(graph, BASELINE).verdict == "clean"


def test_a_negative_length_is_refused(tmp_path):
    with pytest.raises(InputError, match="the length of s is -2"):
        check(tiled(tmp_path, "shared float s[9 - N];", N=11), BASELINE)


def test_a_feature_that_the_target_does_not_state_is_not_judged(tmp_path):
    graph = negation(buffer_shader(tmp_path, "y[i] = float(-double(x[i]));"))
    assert check(graph, find_target("vulkan-1.1")).verdict == "faulty"
    assert check(graph, find_target("adreno-740")).unjudged[0].startswith("shaderFloat64, which neg relies on")


def test_a_local_size_that_is_computed(tmp_path):
    """No GLSL says this: the second of two constants is put into a null vector, and shuffled to the front."""
    head = f"{N} layout(local_size_y_id = 5) in;"
    module = UserModule.read(buffer_shader(tmp_path, "y[i] = N;", head=head).path).spirv
    size, n = module.built_in("WorkgroupSize"), next(key for key, name in module.names.items() if name == "N")
    own, new = module.definitions[size], module.new_instruction
    vector, (null, inserted, shuffled, bound) = own["result_type"], range(module.header.bound, module.header.bound + 4)
    instructions = [each for each in module.instructions if each is not own]
    at = instructions.index(module.by_op["OpFunction"][0])
    instructions[at:at] = [
        new("OpConstantNull", vector, null),
        new("OpSpecConstantOp", vector, inserted, opcode("OpCompositeInsert"), n, null, 2),
        new(own.op, vector, shuffled, *own["constituents"]),
        new("OpSpecConstantOp", vector, size, opcode("OpVectorShuffle"), shuffled, inserted, 5, 0, 2),
    ]
    computed = Module(binary_of(module.header._replace(bound=bound), instructions))
    specialisation = {0: struct.pack("<i", 48)}
    assert reflect(computed, specialisation).local_size == (48, 8, 1)
