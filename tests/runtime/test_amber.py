"""With --amber FOLDER, the interpreter runs the compute scripts there, such as those of Khronos's VK-GL-CTS."""

from pathlib import Path

import pytest

from amber import Script, UnfitScriptError, compute_scripts

OWN_SCRIPT = """#!amber
SHADER compute twice GLSL
#version 450
layout(binding = 0) buffer B { vec3 x[]; };
void main() { x[gl_WorkGroupID.x] *= 2; }
END
BUFFER x DATA_TYPE vec3<float> DATA 1 2 3
  4 5 6 END
PIPELINE compute doubling
  ATTACH twice
  BIND BUFFER x AS storage DESCRIPTOR_SET 0 BINDING 0
END
RUN doubling 2 1 1
EXPECT x IDX 0 EQ 2 4 6 8 10 """


def pytest_generate_tests(metafunc):
    if "path" in metafunc.fixturenames:
        folder = metafunc.config.getoption("amber")
        paths = list(compute_scripts(Path(folder))) if folder else []
        metafunc.parametrize("path", paths, ids=[each.relative_to(folder).as_posix() for each in paths])


def test_a_script_gets_what_it_expects(path):
    try:
        Script(path, "interpreter").run()
    except UnfitScriptError as error:
        pytest.skip(str(error))


def test_the_reader_tells_a_right_result_from_a_wrong_one(tmp_path):
    path = tmp_path / "own.amber"
    path.write_text(OWN_SCRIPT + "12")
    Script(path, "interpreter").run()
    path.write_text(OWN_SCRIPT + "12.001")
    with pytest.raises(AssertionError):
        Script(path, "interpreter").run()
