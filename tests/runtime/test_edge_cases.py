"""Where GPUs and naive kernels part from PyTorch."""

import itertools

import numpy as np
import pytest

import vkviz
from support import BUFFER, CHANNELS, LAYOUTS, WIDTH, Calls, assert_close, normal, run_one
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.elementwise import Elementwise
from vkviz_runtime.tensor import Layout, Packing, Storage

pytestmark = pytest.mark.usefixtures("one_in_three")

SPECIAL = np.array([0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 10, -33, 1e-20, np.inf, -np.inf, np.nan], np.float32)


def test_special_values_in_arithmetic():
    calls = Calls()
    names = [calls.add(kind, SPECIAL[:, None], SPECIAL)[0] for kind in ("add", "sub", "mul", "div", "pow", "minimum")]
    got, expected = calls.run(), calls.run(device="reference")
    for name in names:
        with np.errstate(over="ignore"):
            assert_close(got[name], expected[name].astype(np.float32), what=name)


def test_pow_as_pytorch_gives_it():
    base, exponent = np.float32([-2, 0, -2, -8, 0, 10]), np.float32([3, 0, -2, 0.5, -1, 2])
    assert_close(run_one("pow", base, exponent), np.float32([-8, 1, 0.25, np.nan, np.inf, 100]), 1e-6)
    np.testing.assert_array_equal(
        run_one("pow", np.int32([-2, 0, 3, -1, 2]), np.int32([3, 0, 19, -3, -1])), [-8, 1, 3**19, -1, 0]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_rounded_division_is_exact_on_whole_numbers(dtype):
    a, b = np.arange(-300, 300, dtype=dtype)[:, None], np.array([n for n in range(-50, 50) if n], dtype)
    np.testing.assert_array_equal(run_one("div_floor", a, b), a // b)
    np.testing.assert_array_equal(run_one("div_trunc", a, b), np.trunc(a.astype(float) / b))


def test_floor_division_uses_the_true_quotient():
    a, b = np.float32([1, 0.3, 1, -1, 0, 5, np.inf]), np.float32([0.1, 0.1, np.inf, np.inf, 0, 0, 2])
    assert_close(run_one("div_floor", a, b), np.float32([9, 3, 0, -1, np.nan, np.inf, np.nan]), 0)


@pytest.mark.parametrize("device", [None, "reference"])
def test_integer_division_by_zero_names_the_node(device):
    with pytest.raises(vkviz.NodeError, match=r"div_floor_0.*divided by zero"):
        run_one("div_floor", np.int32([4, 5, 6]), np.int32([2, 0, 3]), device=device, as_inputs=True)


def test_padding_lanes_are_not_divisors():
    np.testing.assert_array_equal(run_one("div_trunc", np.int32([7, -7]), np.int32([2, 2]), layout=WIDTH), [3, -3])


@pytest.mark.parametrize(
    ("kind", "a", "b", "expected"),
    [
        ("add", np.int32([1, 2]), np.float32([0.5]), np.float32([1.5, 2.5])),
        ("add", np.float16([1, 2]), np.float32(0.5), np.float16([1.5, 2.5])),
        ("add", np.float16([1, 2]), np.float32([0.5]), np.float32([1.5, 2.5])),
        ("mul", np.int32([1, 2]), np.float32(0.5), np.float32([0.5, 1])),
        ("add", np.int32([1, 2]), np.int64(3), np.int32([4, 5])),
        ("add", np.array([True, False]), np.int64(3), np.int64([4, 3])),
        ("add", np.array([True, False]), np.array([True, False]), np.array([True, False])),
        ("div", np.int32([1, 3]), np.int32([2]), np.float32([0.5, 1.5])),
        ("add", np.uint8([200, 1]), np.uint8([100]), np.uint8([44, 101])),
        ("add", np.uint8([200]), np.int8([100]), np.int16([300])),
    ],
)
def test_type_promotion(kind, a, b, expected):
    np.testing.assert_array_equal(run_one(kind, a, b, layout=WIDTH), expected, strict=True)


@pytest.mark.parametrize("length", [12, 20_000])
def test_softmax_of_extreme_logits(length):
    x = np.tile(normal(length), (7, 1))
    x[0] += 1e4
    x[1] -= 1e4
    x[2, : length * 3 // 4] = -np.inf
    x[3] = -np.inf
    x[4, 5] = np.inf
    x[5, 5] = np.nan
    x[6] *= 1e30
    calls = Calls()
    names = [calls.add("softmax", x, log=log, layout=layout)[0] for log in (False, True) for layout in (BUFFER, WIDTH)]
    got = calls.check()
    assert np.isnan(got[names[0]][3:6]).all()
    assert_close(got[names[0]][:3].sum(-1), np.ones(3))


@pytest.mark.parametrize("layout", [BUFFER, CHANNELS], ids=str)
def test_norms_when_the_mean_dwarfs_the_deviation(layout):
    x = 1e6 + normal(2, 6, 50, 70)
    calls = Calls()
    calls.add("group_norm", x, groups=2, layout=layout)
    calls.add("layer_norm", x, shape=(70,), layout=layout)
    calls.add("layer_norm", x, shape=(6, 50, 70), layout=layout)
    calls.check(1e-5)


@pytest.mark.parametrize(
    ("shape", "layout"), [((1, 1, 5_000_003), BUFFER), ((1, 1, 1501, 2003), WIDTH)], ids=["buffer", "texture"]
)
@pytest.mark.usefixtures("long_trial")
def test_rows_of_millions(shape, layout):
    x = 3 * normal(*shape) + 1
    calls = Calls()
    calls.add("layer_norm", x, shape=shape[2:], layout=layout)
    calls.add("group_norm", x, groups=1, layout=layout)
    calls.add("softmax", x.reshape(-1), log=True)
    calls.check(1e-5)
    assert {"norm_merge", "softmax_merge"} <= set(calls.shaders())


def test_long_rows_across_the_packed_dim():
    x = normal(3001, 3, 5)
    calls = Calls()
    for layout in (BUFFER, CHANNELS, Layout(Storage.TEXTURE3D, Packing.HEIGHT)):
        calls.add("softmax", x, dim=0, log=True, layout=layout)
        calls.add("layer_norm", x.T, normal(3001), normal(3001), shape=(3001,), layout=layout)
    calls.check()
    assert calls.shaders().count("softmax_merge") == 3


def test_more_work_groups_than_one_axis_takes():
    x = np.arange(9_000_001, dtype=np.int32)[:, None]  # one element to an invocation
    np.testing.assert_array_equal(run_one("slice", np.hstack([x, x, x]), starts=(1,), ends=(3,), dims=(1,))[:, 1:], x)


def add_every_family(calls, x, random, layout):
    def add(kind, *operands, **attributes):
        mixed = [LAYOUTS[each] for each in random.integers(len(LAYOUTS), size=len(operands))]
        calls.add(kind, *operands, layout=layout, operand_layouts=mixed, **attributes)

    dim = int(random.integers(max(x.ndim, 1)))
    add("softmax", x, dim=dim, log=bool(random.integers(2)))
    add("sub", x, normal(*(size if random.integers(2) else 1 for size in x.shape[dim:])), alpha=0.5)
    if x.ndim:
        add("layer_norm", x, normal(*x.shape[dim:]), None, shape=x.shape[dim:])
        add("split", x, dim=dim, size=2)
        add("cat", x, x, dim=dim)
    if x.ndim > 1:
        groups = int(random.choice([n for n in range(1, 8) if x.shape[1] % n == 0]))
        add("group_norm", x, normal(x.shape[1]), normal(x.shape[1], seed=1), groups=groups)


@pytest.mark.parametrize("rank", range(9))
@pytest.mark.usefixtures("long_trial")
def test_every_rank_with_mixed_packings(rank, request):
    random = np.random.default_rng(rank)
    calls = Calls()
    for layout in random.permutation(len(LAYOUTS))[: 4 if request.config.getoption("everything") else 1]:
        shape = random.integers(1, 7 if rank <= 4 else 4, rank)
        add_every_family(calls, normal(*shape), random, LAYOUTS[layout])
    calls.check()


@pytest.mark.parametrize("layout", [BUFFER, CHANNELS], ids=str)
def test_empty_tensors(layout):
    random = np.random.default_rng(0)
    calls = Calls()
    for shape in {(0,), *itertools.permutations((0, 2, 3))}:
        add_every_family(calls, normal(*shape), random, layout)
    calls.check()


def test_special_values_in_every_function_of_one_operand():
    values = np.concatenate(
        [SPECIAL, np.float32([1e-5, -1e-5, 1.0001, 0.9999, 88, -88, 200, -200, 12345.678, 3e9, -3e38])]
    )
    calls = Calls()
    for kind, declared in REGISTRY.items():
        if issubclass(declared, Elementwise) and declared.arity == 1:
            calls.add(kind, values)
    got, expected = calls.run(), calls.run(device="reference")
    for name, array in got.items():
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(array, expected[name].astype(array.dtype), 2e-5, 1e-30, err_msg=name)


def test_nan_passes_through_limits_reductions_and_windows():
    x = normal(1, 4, 6, 6)
    x[0, 1, 2, 3] = np.nan
    calls = Calls()
    names = [
        calls.add("relu", x)[0],
        calls.add("clamp", x, np.float32(-1), np.float32(1))[0],
        calls.add("maximum", np.float32(9), x)[0],
        calls.add("max", x, dims=(3,))[0],
        calls.add("min", x, dims=(1,), layout=CHANNELS)[0],
        calls.add("extreme", x, dim=2)[0],
        calls.add("top_k", x, k=2)[0],
        calls.add("max_pool", x, kernel=(2, 2), layout=CHANNELS)[0],
        calls.add("convolution", x, normal(4, 1, 1, 1), groups=4, low=0.0, high=6.0)[0],
        calls.add("convolution", x, normal(1, 4, 1, 1), low=0.0, high=6.0, layout=CHANNELS)[0],
    ]
    got = calls.check()
    assert [np.isnan(got[name]).sum() for name in names] == [1] * len(names)


def test_reductions_and_scans_of_millions():
    x = normal(3_000_001)
    calls = Calls()
    calls.add("mean", x + 5)
    calls.add("extreme", x, smallest=True)
    calls.add("rms_norm", x)
    calls.add("scan", (x > 0).astype(np.int32))
    calls.check(1e-5)


@pytest.mark.parametrize("layout", [WIDTH, CHANNELS])
def test_running_totals_of_long_rows_in_both_directions(layout):
    x = np.random.default_rng(0).integers(-9, 9, (3, 2100, 5), np.int32)
    calls = Calls()
    for dim, reverse in itertools.product((1, 2), (False, True)):
        calls.add("scan", x, dim=dim, reverse=reverse, exclusive=reverse, layout=layout)
    calls.add("scan", x.reshape(-1, 3).T.copy().reshape(3, 1, -1), dim=2, reverse=True, layout=WIDTH)
    calls.check()


@pytest.mark.parametrize("packing", Packing)
def test_large_transpositions_of_buffers(packing):
    x, layout = normal(3, 37, 41, 35), Layout(Storage.BUFFER, packing)
    calls = Calls()
    for dims in [(0, 2, 3, 1), (0, 1, 3, 2), (3, 2, 1, 0)]:
        calls.add("permute", x, dims=dims, layout=layout)
    calls.check()
    assert any(strip > 1 for (strip,) in calls.variants("STRIP"))


def test_a_loop_that_the_driver_would_cut_short_is_refused(limited):
    limited(loop_iterations=1000)
    with pytest.raises(vkviz.NodeError, match="this driver stops after 1,000"):
        run_one("average_pool", normal(1, 40, 40), kernel=(40, 40))


def test_a_split_into_too_many_pieces_is_refused():
    with pytest.raises(vkviz.InputError, match="the limit is 65,536"):
        vkviz.Graph().input("x", (6,)).split(count=2**70)


def test_a_step_of_a_recipe_reads_a_constant_as_half_precision_stores_it():
    """The table lies otherwise than the step's scratch tensor, so the host makes that copy."""
    calls, angles = Calls(), np.float32([[[1 + 2**-12, 1]]] * 2)
    layouts = [BUFFER, LAYOUTS[2]]
    (turned,) = calls.add("rotary_interleaved", np.full((1, 2, 2), 1024, np.float32), angles, operand_layouts=layouts)
    assert calls.run(precision="fp16")[turned][0, :, 0].tolist() == [0, 0]


def test_float16_textures_round_to_nearest_even_at_every_size():
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    values = np.concatenate([halves[1:], ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.resize([values, -values], (4, 249, 256))
    graph = vkviz.Graph(storage="texture3d", precision="fp16")
    graph.output(graph.input("x", example=values).copy())
    with vkviz.Session(graph) as session:
        got = session.run()["output_0"]
    assert np.array_equal(got.astype(np.float16).view(np.uint16), values.astype(np.float16).view(np.uint16))


@pytest.mark.parametrize("storage", ["buffer", "texture3d"])
def test_a_weight_that_is_scattered_into_reaches_its_readers_changed(storage):
    """The host repacks constants, but only the device has this one."""
    graph = vkviz.Graph(storage=storage)
    weight = graph.constant(normal(4, 4, 1, 1)).index_put(
        graph.constant(normal(1, 4, 1, 1, seed=1)), graph.constant(np.array([1]))
    )
    graph.output(graph.input("x", (1, 4, 3, 3)).convolution(weight))
    graph.output(weight.copy())
    with vkviz.Session(graph) as device, vkviz.Session(graph, device="reference") as reference:
        for got, expected in zip(device.run().values(), reference.run().values(), strict=True):
            assert_close(got, expected)
