"""Ordinary files serve as inputs and as expected outputs, and one that could mean two things is refused."""

import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image

import vkviz
from support import CORPUS, DATA, arrays, normal
from vkviz import InputError
from vkviz.cli.commands import execute
from vkviz.debug.tensor_source import TensorSource

A, B, C = normal(2, seed=1), normal(2, seed=2), normal(2, seed=3)
BLOCK = CORPUS / "first_block"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(text):
    onnx.save(parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> g {text}'), "model.onnx")
    return "model.onnx"


def pair(first="a", second="b", difference="d", total="s", shapes=("2", "2")):
    return model(
        f"(float[{shapes[0]}] {first}, float[{shapes[1]}] {second}) => (float[] {difference}, float[] {total})"
        f"{{ {difference} = Sub({first}, {second}) {total} = Add({first}, {second}) }}"
    )


def negation(shape="2"):
    return model(f"(float[{shape}] x) => (float[] y) {{ y = Neg(x) }}")


def read(file, files, shape=None):
    with vkviz.Session(vkviz.load(file), device="reference") as session:
        notes = session.set_input_file(files, shape)
        return list(session.inputs.values()), " ".join(notes)


def assert_reads(file, files, *wanted):
    got, notes = read(file, files)
    np.testing.assert_equal(got, list(wanted))
    return notes


def run(file, *arguments, status=0):
    result = execute(["run", str(file), "--device", "reference", *map(str, arguments)])
    assert result.status == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def save_pb(path, array, name=""):
    onnx.save_tensor(numpy_helper.from_array(array, name), str(path))


@pytest.mark.parametrize(
    ("unnamed", "named"),
    [
        ((A, B), {}),
        ((A,), {"b": B}),
        ((), {"b": B, "a": A}),
        ((), {"input_1": B, "input_0": A}),
        ((), {"a": A, "input_1": B}),
        ((), {"a": A, "b": B, "input_0": A}),
        ((), {"a": A, "b": B, "d": C, "output_1": C}),
        ((A, B), {"label": np.int64(3), "words": np.array(["cat"])}),
    ],
)
def test_an_archive_gives_inputs_by_name_or_in_order(unnamed, named):
    np.savez("in.npz", *unnamed, **named)
    assert_reads(pair(), "in.npz", A, B)


@pytest.mark.parametrize(
    ("unnamed", "named", "message"),
    [
        ((A,), {}, "lack b"),
        ((A, B, C), {}, "could be any of arr_0, arr_1 and arr_2"),
        ((B,), {"a": A, "c": C}, "lack b"),
        ((), {"first": A, "second": B}, "could be any of first and second.*a=in.npz:first"),
        ((), {"a": A, "token_type_ids": B}, r"lack b \(float32 \[2\]\): in.npz holds a and token_type_ids"),
        ((), {"a": A, "b": B, "input_0": C}, "a is given twice, with different values"),
        ((), {"b": A, "input_1": B}, "b is given twice"),
        ((), {"input_0": A, "input_1": B, "input_2": C}, "input_2 in in.npz is for no input"),
        ((), {"d": A, "s": B}, "lack a"),
    ],
)
def test_an_archive_that_leaves_doubt_is_refused(unnamed, named, message):
    np.savez("in.npz", *unnamed, **named)
    with pytest.raises(InputError, match=message):
        read(pair(), "in.npz")


def test_what_is_left_out_or_chosen_by_shape_is_noted():
    np.savez("in.npz", a=A, b=B, labels=C)
    assert "labels" in assert_reads(pair(), "in.npz", A, B)
    np.savez("in.npz", row=B, table=normal(3, 2), ids=np.arange(2))
    assert "a is table in in.npz" in assert_reads(pair(shapes=("n,2", "2")), "in.npz", normal(3, 2), B)


def test_a_tokenizers_output_is_never_taken_in_its_own_order():
    given = arrays(CORPUS / "bert" / "inputs.npz")
    ids, mask = given.values()
    np.savez("tokens.npz", input_ids=ids, token_type_ids=0 * ids, attention_mask=mask)
    with pytest.raises(InputError, match="could be any of input_ids, token_type_ids and attention_mask"):
        read(CORPUS / "bert" / "model.pte", "tokens.npz")
    assert_reads(CORPUS / "bert" / "model.pte", "tokens.npz:input_ids,tokens.npz:attention_mask", ids, mask)


def test_files_go_in_order_or_by_name():
    for name, array in {"one": A, "two": B, "a": A, "b": B, "x-0": A, "x-1": B, "a,b=c": C}.items():
        np.save(name, array)
    np.savez("both.npz", a=C, b=B)
    for files in (
        "one.npy,two.npy",
        "b.npy, a.npy",
        "b=two.npy,input_0=one.npy",
        "b=two.npy,one.npy",
        "both.npz,a=a.npy",
    ):
        assert_reads(pair(), files, A, B)
    refusals = {
        "b.npy,two.npy": "suggest another order",
        "x-1.npy,x-0.npy": "suggest another order",
        "one.npy": "need a .* and b .*, and were given one.npy",
        "a=one.npy": "lack b",
        "a=one.npy,a.npy": "suggest another order",
        "a=one.npy,input_0=two.npy": "given twice",
        "c=one.npy": "no input named c",
        "both.npz:c,two.npy": "no tensor in both.npz named c",
        "a=one.npy,b=three.npy": "cannot read three.npy: No such file",
    }
    for files, message in refusals.items():
        with pytest.raises(InputError, match=message):
            read(pair(), files)
    assert_reads(negation(), "a,b=c.npy", C)


@pytest.mark.parametrize("keys", [("x", "y"), ("input", "output"), ("input_0", "output_0")])
def test_one_file_holds_inputs_outputs_and_more(keys):
    np.savez("all.npz", labels=np.arange(2), **dict(zip(keys, (A, -A), strict=True)))
    assert "ok" in run(negation(), "--inputs", "all.npz", "--expect", "all.npz")


def test_an_expected_file_lends_its_inputs():
    np.savez("all.npz", x=A, y=-A)
    run(negation(), "--expect", "all.npz")
    run(negation(), "--expect", "all.npz", "--seed", 7, status=1)


def test_expected_outputs_come_whole_or_by_choice():
    np.savez("in.npz", A, B)
    np.save("total.npy", A + B)
    np.save("difference.npy", A - B)
    given = pair(), "--inputs", "in.npz", "--expect"
    assert run(*given, "difference.npy,total.npy").count("ok") == 2
    assert run(*given, "total.npy,difference.npy", status=1).count("WRONG") == 2
    assert run(*given, "s=total.npy").count("ok") == 1
    assert "NAME=FILE" in run(*given, "total.npy", status=2)
    assert "would be lost" in run(*given, "difference.npy,total.npy", "-o", "in.npz", status=2)


@pytest.mark.parametrize(
    "names", [("input_1", "input_0", "output_1", "output_0"), ("input_1", "input_2", "output_1", "output_2")]
)
def test_a_models_own_names_win_over_positions(names):
    file = pair(*names)
    np.savez("all.npz", **dict(zip(names, (A, B, A - B, A + B), strict=True)))
    run(file, "--inputs", "all.npz", "--expect", "all.npz", "-o", "out.npz")
    np.testing.assert_equal(arrays("out.npz"), {names[2]: A - B, names[3]: A + B})
    assert execute(["dump", file, "--inputs", "all.npz", "--device", "reference", "-o", "dump.npz"]).status == 0
    run("dump.npz", "--expect", "all.npz")
    for same_model in file, pair("input_0", "input_1", "output_0", "output_1"):
        run(same_model, "--inputs", "dump.npz", "--expect", "dump.npz")
        run(same_model, "--inputs", "dump.npz", "--expect", "out.npz")


def test_a_file_that_counts_from_0_serves_a_model_that_counts_from_1():
    np.savez("all.npz", input_0=A, input_1=B, output_0=A - B, output_1=A + B)
    run(pair("input_1", "input_2", "output_1", "output_2"), "--inputs", "all.npz", "--expect", "all.npz")


def test_a_tensor_named_as_an_output_is_not_taken_for_one():
    file = model("(float[2] x) => (float[] y) { output_0 = Neg(x) y = Exp(output_0) }")
    np.savez("all.npz", x=A, output_0=-A, y=np.exp(-A))
    run(file, "--inputs", "all.npz", "--expect", "all.npz")
    np.savez("inner.npz", output_0=-A)
    assert "lack y" in run(file, "--inputs", "all.npz", "--expect", "inner.npz", status=2)
    with vkviz.Session(vkviz.load(file), device="reference") as session:
        assert list(session.run({"x": A})) == ["y"]
        np.testing.assert_equal(session.tensor("output_0"), -A)


@pytest.mark.parametrize("suffix", [".pt2", ".pte"])
def test_pytorchs_names_for_arguments_and_results_serve(suffix):
    image, gain, bias = normal(1, 3, 2, 4), normal(4, seed=1), normal(4, seed=2)
    mean = image.mean(1, keepdims=True)
    np.savez("all.npz", bias=bias, mean=mean * gain + bias, gain=gain, centred=image - mean, Image=image)
    assert run(DATA / "named" / f"model{suffix}", "--inputs", "all.npz", "--expect", "all.npz").count("ok") == 2


def test_a_source_model_lends_its_input_names():
    x, shift = arrays(BLOCK / "inputs.npz").values()
    np.savez("in.npz", shift=shift, x=x, x2=x)
    run(BLOCK / "model.pte", "--source", BLOCK / "model.pt2", "--inputs", "in.npz", "--expect", BLOCK / "expected.npz")


@pytest.mark.parametrize("inner_names", [("input_1", "input_0", "output_1", "output_0"), ("", "", "", "")])
def test_onnx_test_data_serves(tmp_path, inner_names):
    (folder := tmp_path / "test_data_set_0").mkdir()
    stems = "input_0", "input_1", "output_0", "output_1"
    for stem, array, name in zip(stems, (A, B, A - B, A + B), inner_names, strict=True):
        save_pb(folder / f"{stem}.pb", array, name)
    file = pair("input_1", "input_0", "output_1", "output_0")
    run(file, "--inputs", folder, "--expect", folder)
    assert_reads(file, f"{folder}/input_0.pb,{folder}/input_1.pb", A, B)
    with pytest.raises(InputError, match=r"name .*test_data_set_0"):
        read(file, tmp_path)


def test_bfloat16_is_read_from_each_kind_of_file():
    x = normal(2).astype(ml_dtypes.bfloat16)
    np.save("x.npy", x)
    np.savez("x.npz", x)
    save_pb("x.pb", x)
    for file in "x.npy", "x.npz", "x.pb":
        assert_reads(negation(), file, x.astype(np.float32))


@pytest.mark.parametrize("inputs", ["inputs.npz", "inputs_b.npz"])
def test_the_raw_files_of_a_cut_serve(inputs):
    nodes = "--from", "softmax_0", "--to", "div_0"
    assert (
        execute(["cut", str(BLOCK / "model.pte"), "--inputs", str(BLOCK / inputs), *nodes, "-o", "p.pte"]).status == 0
    )
    wanted = arrays("p.inputs.npz").values()
    assert_reads("p.pte", ",".join(f"p.inputs-{at}.bin" for at in range(len(wanted))), *wanted)
    assert "ok" in run("p.pte", "--inputs", "p.inputs", "--expect", "p.expected")


def test_a_raw_file_is_in_the_models_dim_order():
    image = normal(1, 3, 2, 4)
    image.transpose(0, 2, 3, 1).tofile("image.bin")
    (row := normal(4)).tofile("row.bin")
    assert_reads(DATA / "named" / "model.pte", "image.bin,row.bin,row.bin", image, row, row)


def test_raw_lengths_give_dynamic_sizes_unless_several_fit():
    normal(3, 4).tofile("table.bin")
    normal(4).tofile("row.bin")
    notes = assert_reads(pair(shapes=("n,m", "m")), "table.bin,row.bin", normal(3, 4), normal(4))
    assert "read as float32 [3, 4]" in notes
    with pytest.raises(InputError, match=r"fits several, such as \[1, 12\] or \[2, 6\].*--shape x=1,12"):
        read(negation("n,m"), "table.bin")
    np.testing.assert_equal(read(negation("n,m"), "table.bin", {"m": 4})[0], [normal(3, 4)])
    with pytest.raises(InputError, match=r"48 bytes, and x is float32, which takes 24 for \[2, 3\]"):
        read(negation("2,3"), "table.bin")
    with pytest.raises(InputError, match="in no shape that the model allows"):
        read(negation("n,5"), "table.bin")
    with pytest.raises(InputError, match="do not fit each other"):
        read(pair(shapes=("n", "n")), "table.bin,row.bin")


def test_an_image_is_scaled_and_the_note_says_how():
    Image.new("RGB", (40, 30), (255, 0, 51)).save("photo.png")
    (got,), notes = read(negation("n,3,h,w"), "photo.png", {"h": 6, "w": 8})
    np.testing.assert_allclose(got, np.broadcast_to(np.reshape([1, 0, 0.2], (1, 3, 1, 1)), (1, 3, 6, 8)), 1e-6)
    assert "from 40x30 to 8x6, RGB with channels first, with values from 0 to 1" in notes
    assert "only be an input" in run(negation("1,3,6,8"), "--expect", "photo.png", status=2)


def test_one_input_is_filled_from_any_kind_of_file():
    np.savez("both.npz", A, B)
    np.savez("named.npz", b=B, other=C)
    B.tofile("raw.bin")
    with vkviz.Session(vkviz.load(pair(shapes=("n", "n"))), device="reference") as session:
        for file in "both.npz", "named.npz", "raw.bin":
            session.resize({"n": 1})
            session.fill_input("b", file)
            np.testing.assert_equal(session.inputs["b"], B)
        assert session.made_up_inputs == ["a"]


def test_an_output_under_two_names_must_be_the_same():
    np.savez("all.npz", x=A, y=A, output_0=-A)
    assert "given twice" in run(negation(), "--inputs", "all.npz", "--expect", "all.npz", status=2)


def test_a_file_of_another_run_is_given_the_graphs_names():
    np.savez("run.npz", input_0=A, b=B, d=C, hook=A)
    np.save("lone.npy", C)
    with vkviz.Session(vkviz.load(pair()), device="reference") as session:
        named = TensorSource("run.npz").tensors(session.graph, session.plan)
        np.testing.assert_equal(dict(named), {"a": A, "b": B, "output_0": C, "hook": A})
        assert TensorSource("run.npz").holds_inputs(session.graph)
    with vkviz.Session(vkviz.load(negation()), device="reference") as session:
        np.testing.assert_equal(dict(TensorSource("lone.npy").tensors(session.graph, session.plan)), {"output_0": C})
        assert not TensorSource("lone.npy").holds_inputs(session.graph)


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize("name", ["x.pt", "x.pth", "x.pkl", "x.bin"])
def test_a_pickle_is_never_loaded(tmp_path, name):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps(Trap()))
    assert "numpy.savez" in run(negation("n"), "--inputs", name, status=2)
    assert ("torch.export.save" in run(name, status=2)) == (name != "x.bin")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("m.tflite", "tf2onnx"),
        ("m.param", "ncnn model; open the .onnx"),
        ("m.gguf", "optimum-cli"),
        ("hub/config.json", "optimum-cli"),
    ],
)
def test_another_runtimes_model_gets_advice(tmp_path, name, advice):
    (tmp_path / "hub").mkdir()
    (tmp_path / name).write_text("{}")
    assert advice in run(name.partition("/")[0], status=2)


@pytest.mark.parametrize("name", ["m.onnx", "m.pte", "m.safetensors"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    assert "git lfs pull" in run(name, status=2)


def test_a_session_knows_what_it_made_up(capsys):
    with vkviz.Session(vkviz.load(pair(shapes=("n,m", "m"))), device="reference") as session:
        assert (session.made_up_inputs, session.made_up_sizes) == (["a", "b"], {"n": 1, "m": 16})
        session.set_input("b", A)
        assert (session.made_up_inputs, session.made_up_sizes) == (["a"], {"n": 1})
        session.run()
        session.dump("dump.npz")
        session.resize({"n": 3})
        assert (session.made_up_inputs, session.made_up_sizes) == (["a"], {})
        np.testing.assert_equal(session.inputs["b"], A)
    for live in False, True:
        with vkviz.Session(vkviz.load("dump.npz"), live=live) as session:
            assert (session.made_up_inputs, session.made_up_sizes) == (["a"], {"n": 1})
    run("model.onnx")
    assert "made up a, b, at n=1, m=16" in capsys.readouterr().err
