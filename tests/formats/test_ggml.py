"""DequantizePacked, against the onnx package's own evaluator."""

import numpy as np
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import vkviz

BYTES_FOR_256 = {
    "q1_0": 36,
    "q2_0": 72,
    "q4_0": 144,
    "q4_1": 160,
    "q5_0": 176,
    "q5_1": 192,
    "q8_0": 272,
    "q8_1": 288,
    "q2_k": 84,
    "q3_k": 110,
    "q4_k": 144,
    "q5_k": 176,
    "q6_k": 210,
    "iq4_nl": 144,
    "iq4_xs": 136,
    "tq2_0": 66,
    "mxfp4": 136,
}


def saved(folder, name, size):
    node = f'DequantizePacked<format = "gguf:{name}", shape = [9, 256], output_dtype = 1>(x)'
    model = onnx.parser.parse_model(
        f'<ir_version: 13, opset_import: ["" : 29]> g (uint8[{9 * size}] x) => (float[9, 256] y) {{ y = {node} }}'
    )
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize(("name", "size"), BYTES_FOR_256.items())
def test_any_bytes_are_read_as_onnx_reads_them(name, size, tmp_path, request):
    path, octets = saved(tmp_path, name, size), np.random.default_rng(0).integers(0, 256, 9 * size, np.uint8)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": octets})
    device = None if request.config.getoption("everything") else "reference"
    with vkviz.Session(vkviz.load(path), device=device) as session:
        np.testing.assert_allclose(session.run({"x": octets})["output_0"], expected, rtol=1e-6, atol=1e-36)


@pytest.mark.parametrize(("name", "reason"), [("iq1_s", "does not read iq1_s"), ("q4_0", "72 blocks take 1296 bytes")])
def test_another_format_or_length_is_refused(name, reason, tmp_path):
    with pytest.raises(vkviz.InputError, match=reason):
        vkviz.Session(vkviz.load(saved(tmp_path, name, 50)), device="reference").run()
