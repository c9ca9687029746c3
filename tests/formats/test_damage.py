"""A damaged file gives a message or a result, never a traceback."""

import numpy as np
import pytest

import vkviz
from support import CORPUS, run_if_small

FILES = [
    "first_block/model.pte",
    "kv_cache/model.pte",
    "first_block/model.pt2",
    "bert_opset14/model.onnx",
    "unet_block/model.onnx",
]


def is_refused(path):
    try:
        run_if_small(path)
    except vkviz.InputError:
        return True
    return False


@pytest.mark.parametrize("file", FILES)
def test_truncations(file, tmp_path):
    whole = (CORPUS / file).read_bytes()
    for length in [0, 3, 7, 30, *range(100, len(whole) - 100, len(whole) // 20)]:
        (path := tmp_path / f"{length}{(CORPUS / file).suffix}").write_bytes(whole[:length])
        with pytest.raises(vkviz.InputError, match=path.name):
            vkviz.load(path)


@pytest.mark.parametrize("file", FILES)
def test_mutations(file, tmp_path, request):
    random, whole = np.random.default_rng(0), np.fromfile(CORPUS / file, np.uint8)
    trials = 3000 if request.config.getoption("everything") else 60
    refused = 0
    for trial in range(trials):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=4)] = random.choice([0, 1, 2, 5, 48, 57, 127, 255], 4)
        damaged.tofile(path := tmp_path / f"{trial}{(CORPUS / file).suffix}")
        refused += is_refused(path)
        path.unlink()
    assert 0 < refused < trials
