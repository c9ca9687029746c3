"""The phase of a spectrum, as vocoders take it, is sensitive to rounding in ways that are no fault."""

import numpy as np
import pytest

import vkviz
from formats.test_onnx import saved

TIMES = np.arange(400)
SMOOTH = np.float32(0.03 + 0.1 * np.sin(TIMES / 40)).reshape(1, -1, 1)


@pytest.mark.parametrize(("error", "verdict"), [(2e-7, "clean"), (2e-4, "faulty")])
def test_a_fast_transform_may_leave_noise_in_its_empty_bins(tmp_path, error, verdict):
    text = "g (float[1, 400, 1] x, float[20] w) => (float[1, 77, 11, 2] y) <int64 hop = {5}> { y = STFT(x, hop, w) }"
    window = np.hanning(21)[:20].astype(np.float32)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(SMOOTH[..., 0], 20, 1)[:, ::5] * np.float64(window))
    pairs = np.stack([spectra.real, spectra.imag], -1)
    noise = np.random.default_rng(0).uniform(-error, error, pairs.shape) * np.abs(spectra[..., :1, None])
    np.savez(tmp_path / "other.npz", x=SMOOTH, w=window, y=np.float32(pairs + noise))
    with vkviz.Session(vkviz.load(saved(tmp_path, text)), device="reference") as session:
        assert session.compare(against=tmp_path / "other.npz").verdict == verdict


@pytest.mark.parametrize(("last", "verdict"), [("Atan", "clean"), ("Neg", "faulty")])
def test_a_divisor_that_cancels_in_float32_is_an_error_only_if_the_infinity_stays(tmp_path, last, verdict):
    body = f"s = Add(x, tiny)\n real = Sub(s, x)\n q = Div(tiny, real)\n y = {last}(q)"
    path = saved(tmp_path, f"g (float[40] x, float[40] tiny) => (float[40] y) {{ {body} }}")
    inputs = {"x": np.ones(40), "tiny": [1e-8, *np.linspace(1, 2, 39)]}
    with vkviz.Session(vkviz.load(path), inputs=inputs) as session:
        report = session.compare()
    assert report.verdict == verdict
    assert "Div_0" in [each.node for each in report]
