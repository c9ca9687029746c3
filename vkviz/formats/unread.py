"""Files that people may well try and that vkviz does not read, each with what to do instead."""

import zipfile
from contextlib import suppress
from pathlib import Path

from vkviz.formats.containers import ZIP_ERRORS
from vkviz_runtime.errors import InputError

_PICKLES = (".pt", ".pth", ".ptl", ".pkl", ".pickle", ".ckpt", ".joblib")
_ZIP, _LFS_POINTER = b"PK\3\4", b"version https://git-lfs"
_OLD_TORCH_PICKLE = b"\x80\x02\x8a\x0al\xfc\x9cF"
_EXPORT = 'torch.export.save(torch.export.export(model, example_inputs), "model.pt2")'
_ORIGINAL = "open the .onnx or .pt2 that it was converted from"

_MODELS = {
    _PICKLES: f"a PyTorch pickle, which could run any code, so vkviz never loads one; in PyTorch, save it as {_EXPORT}",
    (".tflite", ".lite"): "a LiteRT (TensorFlow Lite) model; convert it with `python -m tf2onnx.convert --tflite "
    f"model.tflite --output model.onnx`, or {_ORIGINAL}",
    (".param",): f"an ncnn model; {_ORIGINAL}, or export the PyTorch model with {_EXPORT}",
    (".gguf", ".ggml"): "a llama.cpp file, which holds weights and no graph; export the original model with "
    f"`optimum-cli export onnx --model NAME FOLDER`, or with {_EXPORT}",
    (".h5", ".hdf5", ".keras"): 'a Keras model; save it with model.export("model.onnx", format="onnx")',
    (
        ".pb",
        ".pbtxt",
    ): "a TensorFlow graph or an ONNX tensor; convert a graph to ONNX with `python -m tf2onnx.convert`, "
    "and give a tensor with --inputs",
    (
        ".mlmodel",
        ".mlpackage",
        ".mlmodelc",
    ): f"a Core ML model; {_ORIGINAL}, or export the PyTorch model with {_EXPORT}",
    (".ort",): "in ONNX Runtime's own format; open the .onnx that it was converted from",
    (".engine", ".trt", ".plan", ".mnn", ".rknn", ".dlc", ".xml", ".tnnproto"): f"for another runtime; {_ORIGINAL}",
    (".ptd",): "the weights of a .pte; open the .pte beside it",
    (".data", ".onnx_data"): "the weights of an ONNX model; open the .onnx beside it",
    (".bin",): "raw weights or tensors, with no graph; open the .pte, .pt2 or .onnx, and give tensors with --inputs",
    (".npy",): "one tensor, with no graph; it can serve as --inputs",
}
_FOLDERS = {
    "config.json": "a Hugging Face model, which holds weights and no graph; export it with "
    f"`optimum-cli export onnx --model FOLDER OUT`, or with {_EXPORT}",
    "saved_model.pb": "a TensorFlow model; convert it with `python -m tf2onnx.convert --saved-model FOLDER "
    "--output model.onnx`",
}


def advice_for_model(path: Path) -> str:
    """What it is and what to do, to follow "it is". Empty for a file or a folder of no known kind."""
    if "archive_format" in _members(path):
        return "an exported program; give it the ending .pt2"
    by_suffix = (advice for suffixes, advice in _MODELS.items() if path.suffix.lower() in suffixes)
    by_content = (advice for name, advice in _FOLDERS.items() if (path / name).is_file())
    return next(by_content, next(by_suffix, ""))


def check_downloaded(path: Path) -> None:
    if _start(path) == _LFS_POINTER:
        raise InputError("it is only a Git LFS pointer; fetch the file itself with `git lfs pull`")


def check_not_pickled(path: Path) -> None:
    """For a file of tensors. PyTorch's go by many names, .bin among them."""
    is_from_torch = _start(path).startswith(_OLD_TORCH_PICKLE) or "data.pkl" in _members(path)
    if is_from_torch or (path.is_file() and path.suffix.lower() in _PICKLES):
        raise InputError(
            "it is a pickle, which could run any code, so vkviz never loads one; save the tensors with "
            'numpy.savez("inputs.npz", x=x.numpy(), ...) or safetensors.torch.save_file({"x": x}, "inputs.safetensors")'
        )


def _start(path: Path) -> bytes:
    if not path.is_file():  # opening a pipe would wait for ever
        return b""
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER))


def _members(path: Path) -> set[str]:
    """If it is a zip, the names in it, without their folders."""
    if _start(path).startswith(_ZIP):
        with suppress(ValueError, *ZIP_ERRORS), zipfile.ZipFile(path) as archive:
            return {name.rpartition("/")[2] for name in archive.namelist()}
    return set()
