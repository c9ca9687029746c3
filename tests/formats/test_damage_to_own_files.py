"""A damaged graph, dump, shader or device profile gives a message or a result, never a traceback."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import vkviz
from support import CORPUS, run_if_small
from vkviz.debug.check import check, find_target
from vkviz_runtime import assets
from vkviz_runtime.kernel.user_module import UserModule

GRAPHS = Path(__file__).parents[1] / "data/graphs"
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**31,
    2**70,
    0.5,
    1e308,
    "",
    "x",
    "$x",
    "../x",
    [],
    [0],
    [[1]],
    [None],
    {},
    {"a": 1},
]


@pytest.fixture
def trials(request):
    return 10_000 if request.config.getoption("everything") else 80


def damaged_bytes(whole, random):
    damaged = np.frombuffer(whole, np.uint8).copy()
    damaged[random.integers(len(whole), size=2)] = random.choice([0, 1, 2, 5, 48, 57, 127, 255], 2)
    return damaged[: random.integers(len(whole)) if random.random() < 0.1 else None].tobytes()


def damaged_json(whole, random):
    """Most changes of a byte only break the syntax, so most trials change a value."""
    if random.random() < 0.2:
        return damaged_bytes(whole, random)
    document = json.loads(whole)
    places = list(places_in(document))
    holder, key = places[random.integers(len(places))]
    if random.random() < 0.2:
        del holder[key]
    else:
        holder[key] = ODD_VALUES[random.integers(len(ODD_VALUES))]
    return json.dumps(document).encode()


def places_in(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from places_in(holder[key])


def assert_some_are_refused(path, damage, use, trials):
    random, whole, refused = np.random.default_rng(0), path.read_bytes(), 0
    for _ in range(trials):
        path.unlink()  # an earlier trial may still have it mapped
        path.write_bytes(damage(whole, random))
        try:
            use(path)
        except vkviz.InputError:
            refused += 1
    assert 0 < refused < trials


# The second has a custom node, which the reference cannot run.
@pytest.mark.parametrize(("name", "use"), [("v1_by_hand.json", run_if_small), ("v1_every_key.json", vkviz.load)])
def test_graphs(name, use, tmp_path, trials):
    shutil.copytree(GRAPHS, tmp_path / "graphs")
    assert_some_are_refused(tmp_path / "graphs" / name, damaged_json, use, trials)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_dumps(suffix, tmp_path, trials):
    graph = vkviz.Graph()
    graph.output((graph.input("x", (2, graph.dim("n", 3, max=9))) * graph.random((2, 1))).softmax())
    with vkviz.Session(graph, device="reference") as session:
        session.run()
        session.dump(path := tmp_path / f"dump{suffix}")

    def read_all(path):
        with vkviz.Session(vkviz.load(path)) as session:
            session.run()
            dict(session.written())

    assert_some_are_refused(path, damaged_bytes, read_all, trials)


def test_spirv(tmp_path, trials):
    source, path = assets.folder("sample_graphs") / "shaders/packed_dim.comp", tmp_path / "shader.spv"
    subprocess.run(["glslc", "-DWATCH(x)=x", source, "-o", path], check=True)
    assert_some_are_refused(path, damaged_bytes, UserModule.read, trials)


def test_device_profiles(tmp_path, trials):
    limits = {"maxImageDimension3D": 64, "maxComputeWorkGroupSize": [64, 64, 4], "maxStorageBufferRange": 4096}
    properties = {"VkPhysicalDeviceProperties": {"deviceName": "small", "apiVersion": 4198400, "limits": limits}}
    features = {"VkPhysicalDeviceFeatures": {"shaderInt16": True}}
    device = {"properties": properties, "features": features, "extensions": {"VK_KHR_16bit_storage": 1}}
    profile = {"capabilities": {"device": device}, "profiles": {"VP_small": {"capabilities": ["device"]}}}
    (path := tmp_path / "device.json").write_text(json.dumps(profile))
    graph = vkviz.load(CORPUS / "softmax/model.pte")
    assert_some_are_refused(path, damaged_json, lambda path: check(graph, find_target(str(path))), trials)
