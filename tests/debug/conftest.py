import tarfile

import pytest

from support import DATA


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """Exports of a few operators each, by ExecuTorch 1.4.1 unless a name begins with another release.

    `outcomes.json` says what 1.4.1's did on lavapipe, at up to three sizes.
    """
    folder = tmp_path_factory.mktemp("cases")
    with tarfile.open(DATA / "executorch_cases.tar.xz") as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder
