"""Each format refuses what is past a limit, before it unfolds it."""

import io
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import vkviz
from support import CORPUS
from vkviz import InputError
from vkviz.debug.check import find_target
from vkviz.formats.pte import schema
from vkviz.formats.pte.container import PROGRAM_MAGIC
from vkviz.formats.pte.flatbuffer import encode
from vkviz.formats.tensor_files import read_tensors, write_tensors
from vkviz_runtime import limits
from vkviz_runtime.kernel.user_module import UserModule
from vkviz_runtime.limits import MAX_ELEMENTS, MAX_NAME_LENGTH, MAX_NODES, MAX_RANK, MAX_RESULTS, MAX_VALUES

MARK = 77
SHAPES = {MAX_RANK: (1,) * (MAX_RANK + 1), MAX_ELEMENTS: (2**16, 2**16)}


def refused(limit):
    return pytest.raises(InputError, match=f"limit (is|of) {limit:,}")


def recounted(flatbuffer, count):
    """Its list of MARK items claims `count`. A reader that went on to the items would find it damaged."""
    return flatbuffer.replace(MARK.to_bytes(4, "little"), count.to_bytes(4, "little"))


# Each writes a model of one input, and of nodes that read it.


def pte(folder, shape=(2,), nodes=1, results=1, name="neg"):
    values = [schema.Tensor(6, sizes=shape, allocation=schema.Allocation(1)), schema.ValueList((0,) * results)]
    chain = schema.Chain(instructions=(schema.Instruction(schema.KernelCall(0, (0, 1))),) * min(nodes, MARK))
    method = schema.Method(
        "forward", None, tuple(map(schema.Value, values)), (0,), (0,), (chain,), (schema.OperatorName(name),)
    )
    whole = encode(schema.Program(methods=(method,)), PROGRAM_MAGIC, memoryview(b""))
    (folder / "model.pte").write_bytes(recounted(whole, nodes))
    return folder / "model.pte"


def pt2(folder, shape=(2,), nodes=1, results=1, name="neg", nesting=0):
    x, sizes = {"as_tensor": {"name": "x"}}, [{"as_int": size} for size in shape]
    meta = {"dtype": 7, "sizes": sizes, "strides": sizes, "storage_offset": {"as_int": 0}}
    node = {"target": "neg", "name": name, "inputs": [], "outputs": [x] * results}
    body = {"inputs": [x], "outputs": [], "nodes": [node] * nodes, "tensor_values": {"x": meta}}
    for _ in range(nesting):
        inputs = [{"name": "", "arg": each} for each in ({"as_graph": {"graph": body}}, x)]
        wrapper = {"target": "torch.ops.higher_order.wrap_with_autocast", "inputs": inputs, "outputs": []}
        body = body | {"nodes": [wrapper]}
    signature = {"input_specs": [{"user_input": {}}], "output_specs": []}
    with zipfile.ZipFile(folder / "model.pt2", "w") as archive:
        archive.writestr("m/models/model.json", json.dumps({"graph_module": {"graph": body, "signature": signature}}))
    return folder / "model.pt2"


def onnx_model(folder, shape=(2,), nodes=1, results=1, name="neg", nesting=0, calls=1):
    make, x = onnx.helper, onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    node, functions = make.make_node("Neg", ["x"], ["y"] * results, name), []
    opsets = [make.make_opsetid("", 18), make.make_opsetid("own", 1)]
    for level in range(nesting):
        functions.append(make.make_function("own", f"f{level}", ["x"], ["y"], [node] * calls, opsets))
        node = make.make_node(f"f{level}", ["x"], ["y"], domain="own")
    graph = make.make_graph([node] * nodes, "", [x], [x])
    onnx.save(make.make_model(graph, functions=functions, opset_imports=opsets), folder / "model.onnx")
    return folder / "model.onnx"


def graph_entry(shape=(2,), nodes=1, results=1, name="neg"):
    listed = [{"name": name, "op": "neg", "results": results}, *[{"op": "neg"}] * (nodes - 1)]
    return {"vkviz_graph": 1, "inputs": [{"name": "x", "shape": shape}], "nodes": listed}


def graph_json(folder, **how):
    (folder / "graph.json").write_text(json.dumps(graph_entry(**how)))
    return folder / "graph.json"


def dump(folder, **how):
    write_tensors(folder / "dump.npz", [], {"graph": graph_entry(**how)})
    return folder / "dump.npz"


WRITERS = [pte, pt2, onnx_model, graph_json, dump]
EXCESSES = {
    **{limit: {"shape": shape} for limit, shape in SHAPES.items()},
    MAX_NODES: {"nodes": MAX_NODES + 1},
    MAX_RESULTS: {"results": MAX_RESULTS + 1},
    MAX_NAME_LENGTH: {"name": "n" * (MAX_NAME_LENGTH + 1)},
}


@pytest.mark.parametrize("limit", EXCESSES)
@pytest.mark.parametrize("write", WRITERS)
def test_a_model_past_a_limit_is_refused(tmp_path, write, limit):
    assert len(vkviz.load(write(tmp_path)).nodes) == 1
    with refused(limit):
        vkviz.load(write(tmp_path, **EXCESSES[limit]))


def test_a_pte_with_too_many_values_is_refused_by_their_count(tmp_path):
    method = schema.Method("forward", values=(schema.Value(),) * MARK)
    whole = encode(schema.Program(methods=(method,)), PROGRAM_MAGIC, memoryview(b""))
    (tmp_path / "model.pte").write_bytes(recounted(whole, MAX_VALUES + 1))
    with refused(MAX_VALUES):
        vkviz.load(tmp_path / "model.pte")


def test_too_many_values_are_refused(tmp_path, request):
    if not request.config.getoption("everything"):
        pytest.skip("it makes a million values")
    for write in pt2, onnx_model:
        with refused(MAX_VALUES):
            vkviz.load(write(tmp_path, nodes=16, results=MAX_RESULTS))
    (path := tmp_path / "graph.json").write_text(
        json.dumps({"vkviz_graph": 1, "nodes": [{"op": "neg", "results": MAX_RESULTS}] * 16})
    )
    with refused(MAX_VALUES):
        vkviz.load(path)


@pytest.mark.parametrize("write", [pt2, onnx_model])
def test_graphs_nest_up_to_the_limit(tmp_path, write):
    assert len(vkviz.load(write(tmp_path, nesting=limits.MAX_GRAPH_NESTING)).nodes) == 1
    with refused(limits.MAX_GRAPH_NESTING):
        vkviz.load(write(tmp_path, nesting=limits.MAX_GRAPH_NESTING + 1))


def test_functions_that_double_at_each_level_are_counted_and_not_expanded(tmp_path):
    with refused(MAX_NODES):
        vkviz.load(onnx_model(tmp_path, nesting=40, calls=2))


def npy_header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return stream.getvalue()


@pytest.mark.parametrize("limit", SHAPES)
def test_a_tensor_past_a_limit_is_refused(tmp_path, limit):
    (tmp_path / "input_0.npy").write_bytes(npy_header(SHAPES[limit]))
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "input_0.npy", "input_0.npy")
    table = json.dumps({"input_0": {"dtype": "F32", "shape": SHAPES[limit], "data_offsets": [0, 0]}}).encode()
    (tmp_path / "x.safetensors").write_bytes(len(table).to_bytes(8, "little") + table)
    for name in "input_0.npy", "x.npz", "x.safetensors", "":
        with refused(limit):
            read_tensors(tmp_path / name).arrays["input_0"]


def test_no_memory_is_set_aside_for_data_that_a_header_only_claims(tmp_path):
    (tmp_path / "x.npy").write_bytes(npy_header((2**30,)))
    with pytest.raises(InputError, match=r"x\.npy is cut short"):
        read_tensors(tmp_path / "x.npy").arrays["input_0"]


@pytest.mark.parametrize(
    ("ending", "limit"), [("weight_0", limits.MAX_UNPACKED_BYTES), ("model.json", limits.MAX_PROGRAM_BYTES)]
)
def test_a_pt2_that_would_unpack_past_a_limit_is_refused(tmp_path, ending, limit):
    path = tmp_path / "model.pt2"
    with zipfile.ZipFile(CORPUS / "first_block" / path.name) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED)
        next(each for each in new.infolist() if each.filename.endswith(ending)).file_size = limit + 1
    with refused(limit):
        vkviz.load(path)


def test_a_npz_that_would_unpack_past_a_limit_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("large.npy", npy_header((1,)), zipfile.ZIP_DEFLATED)
        archive.getinfo("large.npy").file_size = limits.MAX_UNPACKED_BYTES + 1
        archive.writestr("unbounded.npy", npy_header((0,)), zipfile.ZIP_BZIP2)
    arrays = read_tensors(tmp_path / "x.npz").arrays
    with refused(limits.MAX_UNPACKED_BYTES):
        arrays["large"]
    with pytest.raises(InputError, match="neither stored nor deflated"):
        arrays["unbounded"]


def sparse(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def test_a_header_past_the_limit_is_refused(tmp_path):
    size = limits.MAX_HEADER_BYTES + 1
    sparse(tmp_path / "vkviz.json", size)
    sparse(tmp_path / "x.safetensors", size + 8, size.to_bytes(8, "little"))
    (tmp_path / "x.npz").write_bytes(packed := zlib.compress(bytes(size), 1))
    with zipfile.ZipFile(tmp_path / "x.npz", "a") as archive:
        archive.comment = json.dumps({"vkviz_dump": 2, "header": [0, len(packed)]}).encode()
    for name in "", "x.safetensors", "x.npz":
        with refused(limits.MAX_HEADER_BYTES):
            vkviz.load(tmp_path / name)


def test_a_text_past_its_limit_is_refused(tmp_path):
    for read in vkviz.load, find_target:
        with refused(limits.MAX_JSON_BYTES):
            read(str(sparse(tmp_path / "large.json", limits.MAX_JSON_BYTES + 1)))
    with pytest.raises(InputError, match=f"{limits.MAX_SHADER_BYTES:,}"):
        UserModule.read(sparse(tmp_path / "large.spv", limits.MAX_SHADER_BYTES + 1))


def test_the_manual_states_each_limit():
    pages = (Path(__file__).parents[2] / "docs" / name for name in ("formats.md", "capture_files.md"))
    table = "".join(page.read_text(encoding="utf-8").partition("## Limits")[2] for page in pages)
    for name, limit in vars(limits).items():
        if name.startswith("MAX_"):
            spellings = f"{limit:,}", f"{limit / 2**20:g} MiB", f"{limit / 2**30:g} GiB"
            assert any(f"| {each}" in table for each in spellings), name
