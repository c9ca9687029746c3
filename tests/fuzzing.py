"""Damage our own files, and put what still opens to use, under a cap on memory and time.

python tests/fuzzing.py FIRST STOP KIND...

A trial's number is its seed. Each prints a line of JSON as it ends, with the last stage that it got through.
"""

import faulthandler
import json
import math
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

import capture_writer
import mutations
import vkviz
from support import CORPUS, DATA, normal
from vkviz.debug.captures.program import Program
from vkviz.debug.check import check, coverage, find_target
from vkviz.debug.expecting import judge_outputs
from vkviz.debug.inputs import seeded
from vkviz.debug.tensor_source import TensorSource
from vkviz.formats.editing import set_shaders
from vkviz.formats.signature import signature
from vkviz.formats.tensor_files import read_tensors, write_tensors
from vkviz_runtime import assets
from vkviz_runtime.graph import UserShader
from vkviz_runtime.kernel.user_module import UserModule
from vkviz_runtime.plan.inference import infer, shaping_inputs
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.plan.planner import make_plan
from vkviz_runtime.tensor import Storage
from vkviz_runtime.trace.limits import Limits

MEMORY_BYTES, CPU_SECONDS = 2**30, 10  # the whole process, and one trial
_MOST_ELEMENTS_RUN = 10**6  # a damaged size may be a lawful one that needs more memory than the cap
SAMPLES = assets.folder("sample_graphs")
EXPORTS = DATA / "exports"


# Each use yields the name of a stage once it is through it. An InputError ends it.


def use_model(path, random):
    graph = vkviz.load(path)
    yield "opened"
    yield from _use_graph(graph, random)
    if random.random() < 0.1:
        vkviz.save_graph(graph, copy := path.parent / "saved" / "graph.json")
        vkviz.load(copy)


def _use_graph(graph, random, device="reference"):
    shapes = {each.name: (each.example or each).spec.shape for each in graph.inputs}
    shaping = shaping_inputs(graph)
    known = {each.name: seeded(graph, each, shapes[each.name], 0) for each in graph.inputs if each.name in shaping}
    inference, chosen = infer(graph, shapes, known), Options(storage=random.choice([None, *Storage]))
    with suppress(vkviz.InputError):
        make_plan(graph, inference, chosen, Limits(), None)
    target = find_target("android-baseline")
    check(graph, target, chosen)
    coverage(graph, target, chosen)
    yield "checked"
    is_slow = device and any(node.shader for node in graph.nodes)  # it would start the compiler
    if not is_slow and all(spec.numel <= _MOST_ELEMENTS_RUN for spec in inference.specs.values()):
        with vkviz.Session(graph, device=device) as session:
            session.run()
            dict(session.written())
        yield "ran"


def use_dump(path, random):
    graph = vkviz.load(path)
    yield "opened"
    yield from _use_graph(graph, random, random.choice([None, None, "reference"]))  # None shows what was recorded


def use_tensors(path, random):
    """As the inputs of the model beside it."""
    with vkviz.Session(vkviz.load(path.with_suffix(".onnx")), device="reference") as session:
        session.set_input_file(path)
        yield "opened"
        expected = TensorSource(path).tensors(session.graph, session.plan) if path.suffix == ".npz" else {}
        outputs = session.run()
        judge_outputs(session, outputs, {name: expected[name] for name in outputs if name in expected})
    yield "ran"


def use_names(path, random):
    graph = vkviz.load(path)
    signature(graph)
    yield "checked"


def use_shader(path, random):
    module = UserModule.read(path)
    yield "opened"
    graph = vkviz.load(SAMPLES / "shader_bugs.json")
    node = next(each for each in graph.nodes if each.shader and each.shader.path.stem == path.stem)
    graph, options = set_shaders(graph, {node.name: UserShader(path)}), Options(modules={path: module})
    shapes = {each.name: each.spec.shape for each in graph.inputs}
    plan = make_plan(graph, infer(graph, shapes), options, Limits(), None)
    check(graph, find_target("android-baseline"), options)
    yield "planned" if plan.problem else "checked"


def use_capture(path, random):
    """The interpreter stands in for a driver, as it says what is wrong where a driver may crash."""
    program = Program(vkviz.load(path))
    yield "checked"
    trace = program.raw
    work = sum(math.prod(each.global_size) for each in trace.dispatches.values())
    is_small = max(work, sum(each.nbytes for each in trace.resources.values())) <= _MOST_ELEMENTS_RUN
    if is_small and random.random() < 0.3:
        with vkviz.Session(program, device="interpreter") as session:
            session.compare(sanitise_for=0)
        yield "ran"


def use_profile(path, random):
    target = find_target(str(path))
    yield "opened"
    graph = vkviz.load(CORPUS / "group_norm" / "model.pte")
    check(graph, target)
    coverage(graph, target)
    yield "checked"


def _in(folder, name, models):
    return [folder / each / name for each in models.split()]


def _shaders(folder):
    for source in sorted((SAMPLES / "shaders").glob("*.comp")):
        subprocess.run(["glslc", "-DWATCH(x)=x", source, "-o", folder / f"{source.stem}.spv"], check=True)
    return sorted(folder.glob("*.spv"))


def _profiles(folder):
    limits = {"maxImageDimension3D": 4, "maxComputeWorkGroupSize": [64, 64, 4], "maxStorageBufferRange": 4096}
    properties = {"deviceName": "small", "limits": limits | {"maxComputeWorkGroupCount": [2, 2, 2]}}
    blocks = {"base": {"properties": properties}, "a": {"shaderInt8": True}, "b": {"maxImageDimension3D": 8}}
    profile = {"label": "Small", "capabilities": ["base", ["a", "b"]], "profiles": ["VP_base"]}
    documents = {
        "profiles.json": {"capabilities": blocks, "profiles": {"VP_small": profile}},
        "report.json": {"properties": properties, "extended": [{"name": "shaderFloat16", "supported": False}]},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    return [folder / name for name in documents]


def _graphs(folder):
    models = {name: EXPORTS / name / "model.pt2" for name in ("zoo_cache", "zoo_quantisation", "vocoder")}
    saved = [vkviz.save_graph(vkviz.load(path), folder / f"{name}.json")[0] for name, path in models.items()]
    return [*sorted((DATA / "graphs").glob("*.json")), *saved]


def _tensor_files(folder):
    import onnx

    x = normal(2, 3, 4, 5)
    files = [folder / f"{suffix}.{suffix}" for suffix in ("pb", "bin", "npy", "npz", "png", "jpg")]
    onnx.save_tensor(onnx.numpy_helper.from_array(x, "x"), str(files[0]))
    x.tofile(files[1])
    np.save(files[2], x)
    np.savez(files[3], x, y=-x, labels=np.arange(2))
    for file in files[4:]:
        Image.fromarray((np.abs(x[0]) * 50).astype(np.uint8).transpose(1, 2, 0)).save(file)
    text = '<ir_version: 9, opset_import: ["" : 17]> g (float[n,3,4,5] x) => (float[] y) { y = Neg(x) }'
    for file in files:
        onnx.save(onnx.parser.parse_model(text), file.with_suffix(".onnx"))
    return files


def _dumps(suffix, folder):
    stored = read_tensors(DATA / "dumps" / "second_call" / "v2.npz")
    write_tensors(folder / f"second_call{suffix}", stored.arrays.items(), stored.header)
    return [DATA / "dumps" / f"v2{suffix}", folder / f"second_call{suffix}"]


def _captures(folder):
    for compression in range(4):
        (folder / f"{compression}.gfxr").write_bytes(capture_writer.varied(compression).content())
    return [*sorted(folder.glob("*.gfxr")), *[folder / "0.gfxr"] * 2, *SAMPLES.glob("*.gfxr")]


SMALL = "binary_ops cpu_fallback first_block small_default"
PROGRAMS = [
    *_in(CORPUS, "model.pte", f"{SMALL} kv_cache linear_int4 mutable_buffer short_sequence small_portable two_methods"),
    *_in(EXPORTS, "model.pte", "zoo_cache"),
    *_in(EXPORTS, "portable.pte", "zoo_reductions"),
    CORPUS / "small_bundled" / "model.bpte",
]
EXPORTED = [
    *_in(CORPUS, "model.pt2", f"{SMALL} kv_cache linear_int4 mutable_buffer"),
    *_in(EXPORTS, "model.pt2", "zoo_cache zoo_in_place zoo_quantisation zoo_images vocoder"),
]
ONNX = [
    *_in(CORPUS, "model.onnx", f"{SMALL} small_external"),
    *_in(EXPORTS, "model.onnx", "detector generator vocoder"),
]

# The originals, or a function that writes them into a folder, and their use.
KINDS = {
    "pte": (PROGRAMS, use_model),
    "ptd": (
        [CORPUS / "small_external" / "model.ptd"],
        lambda path, random: use_model(path.with_suffix(".pte"), random),
    ),
    "pt2": (EXPORTED, use_model),
    "onnx": (ONNX, use_model),
    "graph": (_graphs, use_model),
    "npz": (partial(_dumps, ".npz"), use_dump),
    "safetensors": (partial(_dumps, ".safetensors"), use_dump),
    "folder": (partial(_dumps, ""), use_dump),
    "tensors": (_tensor_files, use_tensors),
    "names": ([DATA / "named" / "model.pt2", DATA / "named" / "model.pte"], use_names),
    "spirv": (_shaders, use_shader),
    "gfxr": (_captures, use_capture),
    "profile": (_profiles, use_profile),
}
_BY_SUFFIX = {
    **dict.fromkeys([".pte", ".bpte", ".ptd", ".spv"], mutations.of_words),
    **dict.fromkeys([".bin", ".png", ".jpg"], mutations.of_bytes),
    ".pb": partial(mutations.of_onnx, message="TensorProto"),
    **{
        f".{name}": getattr(mutations, f"of_{name}")
        for name in ("pt2", "onnx", "gfxr", "json", "npy", "npz", "safetensors")
    },
}


def _copied(original, folder):
    """With the files that it needs beside it."""
    (folder / "saved").mkdir(parents=True)
    if original.is_dir():
        return shutil.copytree(original, folder / original.name)
    for each in original.parent.glob(f"{original.stem}.*"):
        if each.is_file():
            shutil.copyfile(each, folder / each.name)
    return folder / original.name


def trial(path, use, random):
    file = path
    if path.is_dir():
        file = random.choice([path / "vkviz.json", random.choice(sorted(path.iterdir()))])
    whole, outcome = file.read_bytes(), {"stage": "refused"}
    damage = mutations.of_bytes if random.random() < 0.25 else _BY_SUFFIX[file.suffix]
    _rewrite(file, damage(whole, random))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        for stage in use(path, random):
            outcome["stage"] = stage
    except vkviz.InputError:
        pass
    except Exception:
        outcome["fault"] = traceback.format_exc(-4)
    _rewrite(file, whole)
    return outcome


def _rewrite(file, content):
    file.unlink()  # an earlier trial may still have it mapped
    file.write_bytes(content)


def main(first, stop, *kinds):
    warnings.simplefilter("error")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # says where it was, and ends the process even within C code
    for kind in kinds:
        originals, use = KINDS[kind]
        with tempfile.TemporaryDirectory() as name:
            originals = originals(Path(name)) if callable(originals) else originals
            copies = [_copied(each, Path(name, str(at))) for at, each in enumerate(originals)]
            for number in range(int(first), int(stop)):
                outcome = trial(copies[number % len(copies)], use, Random(number))
                print(json.dumps({"kind": kind, "trial": number, **outcome}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
