"""Every type of numbers is an element type, and any other refuses only the nodes that touch it."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import vkviz
from formats.test_onnx import run, saved
from support import Calls, run_one
from vkviz_runtime.tensor import DType

TINY_FLOATS = [each for each in DType if each.is_float and each.bits <= 8 and each is not DType.FLOAT8_E8M0FNU]


def around_each_number_of(dtype):
    """Its numbers, the ties between them, their neighbours in float32, and what lies beyond."""
    own = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float32)
    own = np.unique(own[np.isfinite(own)])
    points = np.concatenate([own, own[1:] / 2 + own[:-1] / 2, own[-1] * np.float32([1.03, 1.1, 1.6])])
    return np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf), np.float32([np.inf, -3e38])])


def test_a_cast_to_a_tiny_float_rounds_as_ml_dtypes_does(request):
    calls, expected = Calls(), {}
    for dtype in TINY_FLOATS if request.config.getoption("everything") else TINY_FLOATS[::2]:
        x = around_each_number_of(dtype)
        (name,) = calls.add("cast", x, as_inputs=True, dtype=dtype)
        expected[name] = x.astype(dtype.numpy).astype(np.float32)
    for name, got in calls.run().items():
        np.testing.assert_array_equal(got, expected[name], strict=True)


@pytest.mark.parametrize("device", [None, "reference"])
@pytest.mark.parametrize(("direction", "saturate"), [("up", True), ("nearest", False), ("down", True)])
def test_a_cast_to_a_power_of_two_rounds_as_onnx_does(device, direction, saturate):
    x = np.abs(around_each_number_of(DType.FLOAT8_E8M0FNU))
    x = x[np.isfinite(x)]
    got = run_one(
        "cast", x, device=device, as_inputs=True, dtype="float8_e8m0fnu", direction=direction, saturate=saturate
    )
    np.testing.assert_array_equal(got, onnx.numpy_helper.to_float8e8m0(x, saturate, direction).astype(np.float32))


@pytest.mark.parametrize("storage", ["buffer", "texture3d"])
def test_each_result_in_bfloat16_has_16_bits_and_is_judged_so(tmp_path, storage):
    body = "p = Mul(x, x)\n y = Add(p, x)"
    path = saved(tmp_path, f"g (bfloat16[3, 70] x) => (bfloat16[3, 70] y) {{ {body} }}")
    x = np.random.default_rng(0).normal(size=(3, 70)).astype(ml_dtypes.bfloat16)
    with vkviz.Session(vkviz.load(path), inputs={"x": x}, storage=storage) as session:
        np.testing.assert_array_equal(session.run()["output_0"], (x * x + x).astype(np.float32), strict=True)
        assert session.plan.trace.values["Mul_0"].tensor.nbytes == 2 * x.size
        assert session.compare().verdict == "clean"
        session.dump(tmp_path / "run.npz")
    with vkviz.Session(vkviz.load(tmp_path / "run.npz")) as session:
        np.testing.assert_array_equal(session.run()["output_0"], (x * x + x).astype(np.float32))


@pytest.mark.parametrize(("dtype", "precision"), [("uint16", None), ("uint32", "fp16"), ("uint64", None)])
def test_unsigned_integers_wrap_and_compare_without_a_sign(tmp_path, dtype, precision):
    body = "d = Sub(a, b)\n q = Div(d, b)\n more = Greater(d, a)"
    path = saved(tmp_path, f"g ({dtype}[2] a, {dtype}[2] b) => ({dtype}[2] q, bool[2] more) {{ {body} }}")
    a, b = np.array([3, np.iinfo(dtype).max], dtype), np.array([5, 1], dtype)
    with vkviz.Session(vkviz.load(path), inputs={"a": a, "b": b}, precision=precision) as session:
        quotient, more = session.run().values()
        assert session.compare().verdict == "clean"
    np.testing.assert_array_equal(quotient, (a - b) // b, strict=True)
    assert more.tolist() == [True, False]


@pytest.mark.parametrize(
    ("inputs", "weights", "body", "reason"),
    [
        (", string[2] s", "", "t = Identity(s)", "element type string"),
        (", complex64[2] s", "", "t = Identity(s)", "element type complex64"),
        (", seq(float[2]) s", "", "t = Identity(s)", "no sequences"),
        ("", '<string[1] s = {"a"}>', "t = Identity(s)", "element type string"),
        ("", "", 't = Constant<value = string[1] {"a"}>()', "element type string"),
        ("", "", "t = Cast<to = 77>(x)", "element type 77"),
    ],
)
def test_an_unknown_type_refuses_only_what_touches_it(tmp_path, inputs, weights, body, reason):
    path = saved(tmp_path, f"g (float[2] x{inputs}) => (float[2] y, string[2] t) {weights} {{ {body}\n y = Neg(x) }}")
    with vkviz.Session(vkviz.load(path), inputs={"x": [1, 2]}, device="reference") as session:
        with pytest.raises(vkviz.InputError, match=reason):
            session.run()
        assert session.tensor("y").tolist() == [-1, -2]


def test_an_unused_weight_of_an_unknown_type_stops_nothing(tmp_path):
    path = saved(tmp_path, 'g (float[2] x) => (float[2] y) <string[1] s = {"a"}> { y = Neg(x) }')
    assert run(path, x=[1, 2]).tolist() == [-1, -2]
