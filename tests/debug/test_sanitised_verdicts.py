"""The sanitiser as a part of `compare`, for a model and for a capture. The device is the interpreter."""

import dataclasses

import pytest

import vkviz
from debug.made_captures import X, capture, dispatch, upload
from planting import buffer_shader, texture_shader
from vkviz.debug.compare.comparing import compare
from vkviz.debug.sanitiser import Sanitising
from vkviz.formats.gfxr.capture import Gap, GapKind

SQUARE = "y[i] = pow(x[i], 2.0)"


def compared(subject, options=None, **asked):
    with vkviz.Session(subject, device="interpreter", **options or {}) as session:
        return session.compare(**asked)


def of_shaders(report):
    return [(each.node, each.kind, each.severity) for each in report if each.line]


def test_a_captured_fault_is_told_once_and_time_goes_to_each_pipeline_first():
    made = capture([upload("x", X), *(dispatch("square", SQUARE, target, "x") for target in "abc")])
    first, *others = (each.node for each in made.trace.dispatches.values())
    report = compared(made)
    assert (of_shaders(report), report.verdict) == ([(first, "undefined", "error")], "faulty")
    assert f"So it is in {' and '.join(others)}." in report[0].message
    hurried = compared(made, sanitise_for=1e-9)
    assert of_shaders(hurried) == of_shaders(report)
    assert "interpreted 1 of 3 dispatches" in " ".join(hurried.coverage)


@pytest.mark.parametrize(
    ("body", "if_robust"),
    [
        ("y[i] = x[i + 1]", ["warning"]),
        ("y[i + 1] = x[i]", ["warning"]),
        ("float next = x[i + 1]; y[i] = i < 47 ? next : 0.0", []),
        ("float own[2] = {1.0, 2.0}; y[i] = own[i] * x[i]", ["error"]),
    ],
)
def test_a_program_that_asks_for_robustness_may_stray_from_its_buffers_alone(body, if_robust):
    plain = dispatch("stray", body, "a", "x")
    robust = dataclasses.replace(plain, arguments=plain.arguments._replace(is_robust=True))
    for command, severities in (plain, ["error"]), (robust, if_robust):
        found = of_shaders(compared(capture([upload("x", X), command])))
        assert [each[1:] for each in found] == [("out-of-bounds", each) for each in severities]


def test_data_that_a_capture_lacks_accuses_no_shader():
    commands = [upload("x", X), dispatch("square", SQUARE, "a", "x")]
    report = compared(capture(commands, gaps=[Gap(GapKind.UNRECORDED, "x is not recorded", (1,))], affected={1: 0}))
    assert (of_shaders(report), report.verdict) == ([], "incomplete")


@pytest.mark.parametrize(("width", "severity"), [(3, "warning"), (4, "error")])
def test_a_models_sizes_tell_padding_from_data(tmp_path, width, severity):
    graph = vkviz.Graph(storage="texture3d", packing="width")
    graph.output(graph.input("x", (2, width)).neg(name="neg"))
    body = "vec4 v; v.xyz = -texelFetch(x, p, 0).xyz; imageStore(y, p, v);"
    report = compared(graph, {"shader": {"neg": texture_shader(tmp_path, body, local=(1, 2, 1))}})
    assert [(each.kind, each.severity) for each in report] == [("uninitialized", severity)]


def test_what_it_cannot_finish_is_not_clean(tmp_path):
    """A subgroup size at which the loop runs for ever, and changes something in each round."""
    graph = vkviz.Graph()
    graph.output(graph.input("x", (8,)).neg(name="neg"))
    body = "for (uint k = 0; k < 8; k += gl_SubgroupSize / 8) y[i] = -x[i];"
    shader = buffer_shader(tmp_path, body, head="#extension GL_KHR_shader_subgroup_basic : require")
    with vkviz.Session(graph, device="interpreter", shader={"neg": shader}) as session:
        report = compare(session, sanitising=Sanitising(step_limit=2000)).findings
    assert report.verdict == "incomplete"
    assert "after 2,000 steps of the interpreter, at line 8, at subgroup size 4" in report.unjudged[0]


def test_a_bad_time_or_target_is_refused():
    for asked, words in (({"sanitise_for": float("nan")}, "0 or more seconds"), ({"target": "mail-g76"}, "mali-g76")):
        with pytest.raises(vkviz.InputError, match=words):
            compared(vkviz.load("fp16_overflow"), **asked)
