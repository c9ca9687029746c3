"""Files from the real exporters, against PyTorch's answers."""

import pytest

import vkviz
from support import CORPUS, LAYOUTS, arrays, assert_close

FAMILIES = ["layer_norm", "softmax", "binary_ops", "group_norm", "split", "first_block"]


def check_calls(session, folder, suffixes=("", "_b"), tolerance=1e-4):
    for suffix in suffixes:
        if (folder / f"inputs{suffix}.npz").exists():
            outputs, expected = (
                session.run(arrays(folder / f"inputs{suffix}.npz")),
                arrays(folder / f"expected{suffix}.npz"),
            )
            assert list(outputs) == list(expected)
            for name, array in expected.items():
                assert outputs[name].dtype == array.dtype
                assert_close(outputs[name], array, tolerance, f"{name}{suffix} under {session.options}:")


@pytest.mark.parametrize("case", FAMILIES)
def test_family_in_every_storage_and_packing(case):
    graph = vkviz.load(CORPUS / case / "model.pte")
    with vkviz.Session(graph, device="reference") as session:
        check_calls(session, CORPUS / case, tolerance=1e-6)
    with vkviz.Session(graph) as session:
        for storage, packing in [(None, None), *LAYOUTS]:
            session.configure(precision=None, storage=storage, packing=packing)
            check_calls(session, CORPUS / case)
