import numpy as np
import onnx
import onnx.parser
import pytest

import vkviz
from support import CORPUS, assert_close

X = np.float32([[-1, 0, 2], [3, 0, -5]])


def saved(folder, text, opset=18, initializers=(), imports=""):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}{imports}]>\n{text}')
    model.graph.initializer.extend(initializers)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def run(path, **inputs):
    with vkviz.Session(vkviz.load(path)) as session:
        return session.run(inputs)["output_0"]


def external(name, shape, location, offset=0):
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="offset", value=str(offset))
    return tensor


def test_names_modules_and_source_lines():
    graph = vkviz.load(CORPUS / "first_block" / "model.onnx")
    (norm,) = (node for node in graph.nodes if node.op == "LayerNormalization")
    assert (norm.module, norm.source_line.split(": ")[1]) == ("layer", "normed = m.layer(mixed)")
    assert [(dim.name, dim.highest) for dim in graph.dims] == [("n", None), ("h", None)]


def test_a_tensor_answers_to_its_node_and_to_its_name_in_the_file(tmp_path):
    path = saved(tmp_path, "g (float[2,3] x) => (float[2,3] y) { hidden = Relu(x)\n y = Relu(hidden) }")
    with vkviz.Session(vkviz.load(path), inputs={"input_0": X}) as session:
        session.run_to("Relu_0")
        for name in ("Relu_0", "hidden"):
            np.testing.assert_array_equal(session.tensor(name), X.clip(0))


def test_a_result_does_not_take_the_name_of_another_tensor(tmp_path):
    model = onnx.load(
        saved(tmp_path, "g (float[2,3] x) => (float[2,3] y) { a, b = Split<num_outputs = 2>(x)\n y = Add(b, x) }")
    )
    model.graph.node[0].name = "in"
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[1].input[1] = "in:1"
    onnx.save(model, tmp_path / "model.onnx")
    np.testing.assert_array_equal(run(tmp_path / "model.onnx", input_0=X), X + X[1])


def test_functions_are_expanded(tmp_path):
    text = """g (float[2,3] x) => (float[2,3] y) { t = own.Twice(x)\n y = ThresholdedRelu<alpha = 4.5>(t)\n }
    <domain: "own", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }"""
    np.testing.assert_array_equal(run(saved(tmp_path, text, imports=', "own" : 1'), x=X), [[0, 0, 0], [6, 0, 0]])
    text = "g (float[2,3] x) => (float[2,3] y) { y = Shrink<lambd = 1.5, bias = 1.0>(x) }"
    np.testing.assert_array_equal(run(saved(tmp_path, text), x=X), [[0, 0, 1], [2, 0, -4]])


def test_softmax_before_opset_13_flattens(tmp_path):
    path = saved(tmp_path, "g (float[1,2,3] x) => (float[1,2,3] y) { y = Softmax(x) }", opset=11)
    assert_close(run(path, x=X[None]), np.exp(X[None]) / np.exp(X).sum())


def test_an_old_opset_is_converted_with_its_weights_or_refused_by_name(tmp_path):
    weight = np.random.default_rng(0).random((3, 200), np.float32)
    text = "g (float[2,3] x) => (float[2,200] y) { t = Clip<min = 0.0, max = 2.5>(x)\n y = MatMul(t, w) }"
    assert_close(
        run(saved(tmp_path, text, 9, [onnx.numpy_helper.from_array(weight, "w")]), x=X), X.clip(0, 2.5) @ weight
    )
    with pytest.raises(vkviz.InputError, match="uses opset 1"):
        vkviz.load(saved(tmp_path, "g (float[2] x) => (float[2] y) { y = Pad<paddings = [0, 0]>(x) }", opset=1))


def test_a_shape_that_depends_on_a_result_follows_the_data(tmp_path):
    text = "g (float[2,3] x) => (float[n] y) { at = NonZero(x)\n rows = Transpose(at)\n y = GatherND(x, rows) }"
    with vkviz.Session(vkviz.load(saved(tmp_path, text))) as session:
        for x in (X, X.clip(0), X * 0, X + 9):
            np.testing.assert_array_equal(session.run({"x": x})["output_0"], x[x != 0])


def test_sentinel_bounds_are_clamped_and_other_large_integers_refused(tmp_path):
    text = "g (int64[2] x) => (int64[2] y) <int64 big = {9223372036854775807}> { y = %s(x, big) }"
    np.testing.assert_array_equal(run(saved(tmp_path, text % "Min"), x=[3, -4]), [3, -4])
    with pytest.raises(vkviz.InputError, match="big holds 9223372036854775807"):
        run(saved(tmp_path, text % "Max"), x=[3, -4])


def test_unknown_operators_and_attributes_are_all_listed_and_the_run_gets_to_the_first(tmp_path):
    text = "g (float[2,3] x) => (float[2,3] y) { a = Neg(x)\n b = own.Magic(a)\n y = Softmax<mood = 1>(b) }"
    with vkviz.Session(vkviz.load(saved(tmp_path, text, imports=', "own" : 1'))) as session:
        with pytest.raises(vkviz.InputError, match=r"(?s)own\.Magic \(Magic_0\): unknown.*Softmax_0.*'mood'"):
            session.run({"x": X})
        np.testing.assert_array_equal(session.tensor("a"), -X)


def test_external_weights_are_not_touched_until_a_run(tmp_path):
    text = "g (float[1,40000] x) => (float[1,30000] y) { y = MatMul(x, w) }"
    path = saved(tmp_path, text, initializers=[external("w", [40_000, 30_000], "absent.bin")])
    assert vkviz.load(path).constants["w"].spec.nbytes == 4_800_000_000
    with pytest.raises(vkviz.InputError, match=r"absent\.bin, which is not beside it"):
        vkviz.load(path).constants["w"].read()


def test_a_weight_beyond_the_buffer_limit_works_or_is_refused_by_name(tmp_path, limited):
    limited(buffer_bytes=2**20)
    table = np.random.default_rng(0).random((5000, 70), np.float32)
    table.tofile(tmp_path / "table.bin")
    text = "g (int64[2] x) => (float[2,70] y) { y = Gather(table, x) }"
    path = saved(tmp_path, text, initializers=[external("table", table.shape, "table.bin")])
    np.testing.assert_array_equal(run(path, x=[4999, 7]), table[[4999, 7]])
    text = "g (int64[2] x) => (float[2] y) { y = Gather(table, x) }"
    with pytest.raises(vkviz.NodeError, match=r"Gather_0 .*table .* maxStorageBufferRange"):
        run(saved(tmp_path, text, initializers=[external("table", [table.size], "table.bin")]), x=[1, 2])


@pytest.mark.parametrize("location", ["../secret.bin", "link.bin", "ABSOLUTE"])
def test_weights_cannot_come_from_outside_the_models_folder(tmp_path, location):
    X.tofile(tmp_path / "secret.bin")
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "secret.bin")
    weight = external("w", X.shape, location.replace("ABSOLUTE", str(tmp_path / "secret.bin")))
    with pytest.raises(vkviz.InputError, match="outside its folder"):
        run(saved(folder, "g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }", initializers=[weight]), x=X)


def test_inline_weights_are_mapped():
    graph = vkviz.load(CORPUS / "resnet" / "model.onnx")
    largest = max(graph.constants.values(), key=lambda weight: weight.spec.nbytes).read()
    assert not largest.flags.owndata
    assert not largest.flags.writeable


def test_a_large_weight_that_states_that_it_is_inline_is_read(tmp_path):
    """As in a model that was loaded from external data, and saved again."""
    weight = onnx.numpy_helper.from_array(np.arange(600, dtype=np.float32).reshape(100, 2, 3), "w")
    weight.data_location = onnx.TensorProto.DEFAULT
    path = saved(tmp_path, "g (float[2,3] x) => (float[100,2,3] y) { y = Add(x, w) }", initializers=[weight])
    np.testing.assert_array_equal(run(path, x=X), X + np.arange(600).reshape(100, 2, 3))
