"""Kernels that only some shapes, layouts or devices get."""

import numpy as np
import pytest

from support import BUFFER, CHANNELS, LAYOUTS, WIDTH, Calls, normal


def assert_same_bits(calls):
    got, expected = calls.run(), calls.run(device="reference")
    for name, array in got.items():
        assert array.tobytes() == expected[name].astype(array.dtype).tobytes(), calls.labels[name]


@pytest.mark.parametrize(
    "values",
    [np.float32([0, -0.0, 1, -1, 2.5, np.inf, -np.inf, np.nan]), np.int32([-(2**31), -1, 0, 7, 2**31 - 1])],
    ids=["floats", "integers"],
)
def test_sorting_is_stable_at_every_length_and_count(values):
    random, calls = np.random.default_rng(0), Calls()
    for length, k in [(1, 1), (17, 17), (65, 3), (1025, 16), (1100, 17), (1100, 70), (5000, 5000), (33, 0)]:
        x = random.choice(values, (3, length))
        calls.add("top_k", x, k=k, largest=length % 2 == 1)
    x = random.choice(values, (2, 300, 3))
    for smallest, last in [(False, True), (True, False), (True, True)]:
        calls.add("extreme", x, dim=1, smallest=smallest, last=last, layout=CHANNELS)
    assert_same_bits(calls)


def test_a_vocabulary_is_sorted_whole():
    calls = Calls()
    calls.add("top_k", normal(1, 300_000))
    assert_same_bits(calls)


def test_infinities_in_log_sum_exp_and_variance():
    x = np.tile(normal(9000), (5, 1))
    x[1], x[2, 5], x[3, 8000], x[4, :8500] = -np.inf, np.inf, np.nan, -np.inf
    calls = Calls()
    (logarithms,) = calls.add("log_sum_exp", x, dims=(1,))
    calls.add("variance", x, dims=(1,))
    calls.add("variance", 1e6 + normal(3, 50, 70), dims=(0, 2), layout=CHANNELS)
    np.testing.assert_array_equal(calls.check()[logarithms][1:4], [-np.inf, np.inf, np.nan])


@pytest.mark.parametrize("layout", [BUFFER, WIDTH], ids=str)
def test_windows_that_share_quads_along_the_width(limited, layout):
    limited(is_cpu=False)
    random, calls = np.random.default_rng(1), Calls()
    for kernel, step, gap, before in [(3, 1, 1, 1), (3, 2, 1, 0), (5, 3, 2, 7), (2, 4, 4, 2)]:
        x = normal(2, 3, 6, int(random.choice([12, 13, 23])))
        window = {"stride": (1, step), "dilation": (1, gap), "pads": (1, before, 0, 1), "layout": layout}
        calls.add("convolution", x, normal(3, 1, 3, kernel), groups=3, **window)
    calls.add("max_pool", x, kernel=(3, 3), stride=(2,), pads=(1,), with_positions=True, layout=layout)
    calls.add("average_pool", x, kernel=(2, 2), ceil=True, layout=layout)
    calls.check()


@pytest.mark.parametrize(("kernel", "stride"), [((3, 3), 1), ((5, 2), 2), ((7, 7), 1)])
def test_depthwise_strips(limited, kernel, stride):
    limited(is_cpu=True)
    calls = Calls()
    x, weight = normal(2, 10, 67, 61), normal(10, 1, *kernel, seed=1)
    calls.add("convolution", x, weight, normal(10), groups=10, stride=(stride,), pads=(2, 1), layout=CHANNELS)
    calls.check()


@pytest.mark.parametrize("is_cpu", [True, False])
def test_convolutions_that_store_quads_of_pixels(limited, is_cpu):
    limited(is_cpu=is_cpu)
    calls = Calls()
    for layout, kernel, image in zip(
        LAYOUTS[:5], (1, 3, 1, 1, 3), [(3, 51), (51, 3), (5, 8), (2, 8), (8, 5)], strict=True
    ):
        x, weight = normal(2, 6, *image), normal(10, 3, kernel, kernel, seed=1)
        calls.add("convolution", x, weight, normal(10), groups=2, pads=(kernel // 2,), layout=layout)
    calls.check()


@pytest.mark.parametrize("layout", [BUFFER, CHANNELS], ids=str)
def test_rotation_by_halves_that_split_a_quad(layout):
    calls = Calls()
    for width, turned in [(10, 10), (16, 6), (16, 16)]:
        x = normal(2, 5, 3, width)
        calls.add("rotary", x, x[:, :, :1], normal(5, turned), normal(5, turned, seed=1), halves=True, layout=layout)
    calls.check()
