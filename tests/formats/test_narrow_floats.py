"""Casts to floats with fewer digits round as PyTorch's and onnxruntime's do."""

import numpy as np
import pytest

import vkviz
from formats.test_onnx import run, saved
from support import BUFFER, CHANNELS, DATA, check_calls, run_one

# Each float32 by its bits, and the bfloat16 that it becomes.
BFLOAT16_ROUNDING = {
    0x3F808000: 0x3F80,  # a tie, to the even neighbour below
    0x3F818000: 0x3F82,  # and above
    0x3F808001: 0x3F81,
    0xBF807FFF: 0xBF80,
    0x3FFFFFFF: 0x4000,  # the carry reaches the exponent
    0x7F7F7FFF: 0x7F7F,
    0x7F7FFFFF: 0x7F80,  # it overflows
    0xFF800000: 0xFF80,
    0x80000000: 0x8000,
    0x7FFFFFFF: 0x7FC0,  # NaN, whose carry would reach the sign
    0x7F800001: 0x7FC0,  # NaN, with none of its digits in the upper half
}
UNROUNDED = np.uint32(list(BFLOAT16_ROUNDING)).view(np.float32)
ROUNDED = (np.uint32(list(BFLOAT16_ROUNDING.values())) << 16).view(np.float32)


@pytest.mark.parametrize(("device", "layout"), [(None, BUFFER), (None, CHANNELS), ("reference", BUFFER)])
def test_bfloat16_rounds_to_nearest_even(device, layout):
    got = run_one("cast", UNROUNDED, device=device, layout=layout, as_inputs=True, through_bfloat16=True)
    np.testing.assert_array_equal(got, ROUNDED)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[11] x", "b = Cast<to = 16>(x)\n y = Cast<to = 1>(b)"),
        ("float[11] x", "like = Cast<to = 16>(one)\n n = Neg(like)\n b = CastLike(x, n)\n y = CastLike(b, x)"),
        ("bfloat16[11] x", "y = Cast<to = 1>(x)"),
    ],
)
def test_onnx_rounds_what_enters_bfloat16_also_once_saved(tmp_path, inputs, body):
    path = saved(tmp_path, f"g ({inputs}) => (float[11] y) <float one = {{1}}> {{ {body} }}")
    vkviz.save_graph(vkviz.load(path), tmp_path / "again.json")
    for file in (path, tmp_path / "again.json"):
        np.testing.assert_array_equal(run(file, x=UNROUNDED), ROUNDED)


@pytest.mark.parametrize("file", ["model.pt2", "portable.pte"])
def test_pytorchs_casts_and_scalars_give_its_very_answers_also_once_saved(tmp_path, file):
    folder = DATA / "number_types"
    vkviz.save_graph(vkviz.load(folder / file), tmp_path / "again.json")
    for path, device in [(folder / file, None), (folder / file, "reference"), (tmp_path / "again.json", "reference")]:
        with vkviz.Session(vkviz.load(path), device=device) as session:
            check_calls(session, folder, tolerance=0)


def test_a_result_in_bfloat16_rounds_when_it_is_cast_out(tmp_path):
    body = "b = Cast<to = 16>(x)\n p = Mul(b, b)\n y = Cast<to = 7>(p)"
    path = saved(tmp_path, f"g (float[2] x) => (int64[2] y) {{ {body} }}")
    assert run(path, x=[17, 257]).tolist() == [288, 65536]


@pytest.mark.parametrize("options", [{"storage": "buffer"}, {"storage": "texture3d"}, {"precision": "fp32"}])
def test_a_cast_to_float16_rounds_in_every_storage_and_precision(options):
    graph = vkviz.Graph()
    graph.output(graph.input("x", (8,)).astype("float16").astype("float32"))
    x = np.float32([1 + 2**-11, 1 + 3 * 2**-11, 65519, 2**-25, 3 * 2**-25, -6.1e-5, np.nan, 7e4])
    with vkviz.Session(graph, inputs={"x": x}, **options) as session, np.errstate(over="ignore"):
        got = session.run()["output_0"]
        np.testing.assert_array_equal(got[:-1], x[:-1].astype(np.float16))
        assert got[-1] == np.inf or options.get("storage") == "texture3d"  # which may stop at 65504
