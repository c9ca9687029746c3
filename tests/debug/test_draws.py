"""Random nodes are seeded, and take another run's numbers so that the rest is judged as sharply as ever."""

import numpy as np
import pytest

import vkviz
from formats.test_onnx import saved
from vkviz.debug.findings import errors_in
from vkviz_runtime.ops.sampling import Bernoulli, Multinomial, Random

# The second draw's shape follows from the first's numbers, as in a speech synthesiser.
NOISY = """g (float[300] x) => (float[1, N] y) <float zero = {0}> {
    noise = RandomNormalLike<scale = 2.0>(x)
    moved = Add(x, noise)
    picks = Greater(moved, zero)
    places = NonZero(picks)
    more = RandomUniformLike<dtype = 1>(places)
    y = Exp(more)
}"""


def other_run(scale=2.0):
    random = np.random.default_rng(5)
    x, noise = random.normal(size=300).astype(np.float32), random.normal(0, scale, 300).astype(np.float32)
    more = random.random((1, (x + noise > 0).sum()), np.float32)
    return {"x": x, "noise": noise, "moved": x + noise, "more": more, "y": np.exp(more)}


def compared(tmp_path, tensors, device="reference"):
    np.savez(tmp_path / "other.npz", **tensors)
    with vkviz.Session(vkviz.load(saved(tmp_path, NOISY)), device=device) as session:
        return session.compare(against=tmp_path / "other.npz"), session.outputs()["output_0"]


@pytest.mark.parametrize("device", [None, "reference"])
def test_another_runs_numbers_are_taken(tmp_path, device):
    report, y = compared(tmp_path, other_run(), device)
    assert report.verdict == "clean"
    assert "judged only by their distribution" in " ".join(report.coverage)
    np.testing.assert_allclose(y, other_run()["y"], 1e-5)


def test_a_fault_after_a_random_node_is_found(tmp_path):
    report, _ = compared(tmp_path, other_run() | {"y": other_run()["y"] * 1.001})
    assert [each.node for each in errors_in(report)] == ["Exp_0"]


def test_numbers_of_another_distribution_are_a_fault(tmp_path):
    report, _ = compared(tmp_path, other_run(scale=1.0))
    assert [each.node for each in errors_in(report)] == ["RandomNormalLike_0"]


def test_a_run_that_hides_its_numbers_is_not_judged(tmp_path):
    path = saved(tmp_path, "g (float[300] x) => (float[300] moved) { n = RandomNormalLike(x)\n moved = Add(x, n) }")
    np.savez(tmp_path / "other.npz", x=other_run()["x"], moved=other_run()["moved"])
    with vkviz.Session(vkviz.load(path)) as session:
        report = session.compare(against=tmp_path / "other.npz")
    assert report.verdict == "incomplete"
    assert "the random numbers of RandomNormalLike_0 are not there" in " ".join(report.unjudged)


def test_supplied_numbers_are_judged_in_a_twin_and_in_a_dump(tmp_path):
    with vkviz.Session(vkviz.load(saved(tmp_path, NOISY)), inputs={"x": other_run()["x"]}) as session:
        session.edit("noise", other_run()["noise"])
        assert session.compare().verdict == session.compare(against="fp32").verdict == "clean"
        session.dump(tmp_path / "run.npz")
    with vkviz.Session(vkviz.load(tmp_path / "run.npz")) as session:
        assert session.compare().verdict == "clean"


def test_each_node_has_its_own_numbers_which_every_device_repeats(tmp_path):
    path = saved(
        tmp_path,
        "g (float[300] x) => (float[300] a, float[300] b) { a = RandomNormalLike(x)\n b = RandomNormalLike(x) }",
    )
    runs = []
    for device in None, "reference":
        with vkviz.Session(vkviz.load(path), device=device) as session:
            runs.append(list(session.run().values()))
    np.testing.assert_array_equal(*runs)
    assert abs(np.corrcoef(*runs[0])[0, 1]) < 0.3


@pytest.mark.parametrize("size", [1, 2, 30, 5000])
def test_honest_draws_are_never_doubted(size):
    random = np.random.default_rng(size)
    for _ in range(50):
        chances, logits = random.random(size) ** 4, random.normal(size=(2, 4))
        assert Random("normal", 3, 2).could_give(random.normal(3, 2, size).astype(np.float16))
        assert Random("uniform", -1, 2).could_give(random.uniform(-1, 1, size))
        assert Bernoulli().could_give(1.0 * (random.random(size) < chances), chances)
        classes = [random.choice(4, size, p=np.exp(row) / np.exp(row).sum()) for row in logits]
        assert Multinomial(size).could_give(np.array(classes), logits)


def test_wrong_draws_are_doubted():
    random = np.random.default_rng(0)
    chances, logits = random.random(2000), np.array([[0.0, 3, 0]])
    assert not Random("normal").could_give(np.zeros(2000))
    assert not Random("normal").could_give(random.random(2000))
    assert not Random("uniform").could_give(random.normal(0.5, 0.29, 2000))
    assert not Bernoulli().could_give(1.0 * (random.random(2000) > chances), chances)
    assert not Multinomial(2000).could_give(random.integers(3, size=(1, 2000)), logits)
    for sampling, operand in (Bernoulli(), chances), (Multinomial(2000), logits), (Random("uniform", 2, 3), chances):
        assert sampling.could_give(sampling.reference(operand)[0], operand)
