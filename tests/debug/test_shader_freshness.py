"""A verdict never passes a shader file whose present text did not run."""

import pytest

import vkviz

SHADER = """#version 450
#include "sign.glsl"
layout(local_size_x = 64) in;
layout(binding = 0) buffer Result { float y[]; };
layout(binding = 1) buffer Input { float x[]; };
void main() {
  uint i = gl_GlobalInvocationID.x;
  if (i < y.length()) y[i] = SIGN * x[i];
}
"""


@pytest.fixture
def graph(tmp_path):
    (tmp_path / "neg.comp").write_text(SHADER)
    (tmp_path / "sign.glsl").write_text("#define SIGN -1.0\n")
    graph = vkviz.Graph()
    graph.output(graph.input("x", (3, 50)).neg(name="neg", shader=tmp_path / "neg.comp"))
    return graph


def test_a_file_that_is_broken_changed_or_gone_is_not_passed(graph, tmp_path):
    shader, included = tmp_path / "neg.comp", tmp_path / "sign.glsl"
    with vkviz.Session(graph) as session:
        assert session.compare().verdict == "clean"

        shader.write_text(SHADER.replace("x[i]", "z[i]"))
        with pytest.raises(vkviz.InputError, match="undeclared"):
            session.reload_shaders()
        (finding,) = report = session.compare()
        assert (report.verdict, finding.kind, finding.node) == ("faulty", "malformed", "neg")
        assert "neg.comp, line 8" in finding.message

        shader.unlink()
        assert (report := session.compare()).verdict == "incomplete"
        assert "neg.comp, as it cannot be loaded" in report.unjudged[0]

        shader.write_text(SHADER)
        assert session.compare().verdict == "clean"

        included.write_text("#define SIGN +1.0\n")
        assert (report := session.compare()).verdict == "incomplete"
        assert "has changed" in report.unjudged[0]
        session.reload_shaders()
        assert [each.kind for each in session.compare()] == ["wrong-values"]


def test_the_reference_does_not_pass_a_shader(graph):
    with vkviz.Session(graph, device="reference") as session:
        report = session.compare()
    assert report.verdict == "incomplete"
    assert any("neg.comp, as the reference runs no shader" in each for each in report.unjudged)
