import numpy as np
import pytest

import vkviz
from vkviz.formats.samples import samples
from vkviz_runtime import assets


@pytest.mark.parametrize("name", samples())
def test_sample_runs(name):
    with vkviz.Session(vkviz.load(name)) as session:
        assert all(np.isfinite(array).all() for array in session.run().values())
        if name == "fp16_overflow":
            assert session.tensor("exp_0").max() == 65504


def test_every_file_belongs_to_a_sample():
    used = {path.name for sample in samples().values() for path in (sample.path, sample.inputs) if path}
    assert {path.name for path in assets.folder("sample_graphs").iterdir()} == {*used, "samples.toml"}
