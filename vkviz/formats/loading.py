"""Open a model file, a capture, a dump or a sample."""

import difflib
import os
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import cast

from vkviz.formats.beside import expanded
from vkviz.formats.containers import CAPTURE_KEY, FOLDER_INDEX
from vkviz.formats.gfxr.capture import Capture
from vkviz.formats.samples import samples
from vkviz.formats.tensor_files import DUMP_SUFFIXES, TensorFile, read_tensors
from vkviz.formats.unread import advice_for_model, check_downloaded
from vkviz_runtime.errors import InputError, refusing_damage
from vkviz_runtime.graph import Graph, Output, Weight
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.host import collector_paused
from vkviz_runtime.limits import MAX_NAME_LENGTH, MAX_VALUES, check_limit
from vkviz_runtime.tensor.types import check_spec

# Each reader is imported when it is needed: the onnx package alone takes a third of a second.
_READERS = {
    ".pte": "pte.method",
    ".bpte": "pte.method",
    ".pt2": "pt2.program",
    ".onnx": "onnx.model",
    ".json": "graph_json",
}
MODEL_SUFFIXES = tuple(_READERS)
CAPTURE_SUFFIX = ".gfxr"
OPENED_SUFFIXES = (*MODEL_SUFFIXES, CAPTURE_SUFFIX, *DUMP_SUFFIXES)
_CONFIG_BYTES = 2**22  # its list of labels may come first


def load_file(file: str | os.PathLike[str], method: str | None = None) -> Graph | Capture:
    """A model's graph or a program's capture, from its file, a dump of it, or the sample with this name."""
    if not is_capture(file):
        return load(file, method)
    if method is not None:
        raise InputError(f"{file} is a capture, which has no methods")
    return load_capture(file)


def is_capture(file: str | os.PathLike[str]) -> bool:
    path = locate(file)
    return _holds_capture(path, _dump_at(path))


@collector_paused()
def load_capture(file: str | os.PathLike[str]) -> Capture:
    path = locate(file)
    if not (dump := _dump_at(path)):
        return cast(Capture, import_module("vkviz.formats.gfxr.reading").read(path))
    with refusing_damage("open", path):
        return cast(Capture, import_module("vkviz.formats.capture_dumps").read_capture(dump))


def _dump_at(path: Path) -> TensorFile | None:
    return read_tensors(path) if path.is_dir() or path.suffix.lower() in DUMP_SUFFIXES else None


def _holds_capture(path: Path, dump: TensorFile | None) -> bool:
    return CAPTURE_KEY in dump.header if dump else path.suffix.lower() == CAPTURE_SUFFIX


@collector_paused()
def load(file: str | os.PathLike[str], method: str | None = None) -> Graph:
    """The graph of a model file or a dump, or of the sample with this name. Weights are not read yet."""
    path = locate(file)
    if _holds_capture(path, dump := _dump_at(path)):
        raise InputError(f"this needs a model, and {file} is a capture of a program")
    with refusing_damage("open", path):
        graph = import_module("vkviz.formats.dumps").read_dump(dump, method) if dump else _read_model(path, method)
        _check_limits(graph)
    return _with_sample_inputs(graph)


def _read_model(path: Path, method: str | None) -> Graph:
    if (reader := _READERS.get(path.suffix.lower())) is None:
        if advice := advice_for_model(path):
            raise InputError(f"it is {advice}")
        raise InputError(f"the name of a model, a capture or a dump ends in {', '.join(OPENED_SUFFIXES)}")
    check_downloaded(path)
    file = MappedFile(path)
    if path.name == "config.json" and b'"model_type"' in file.bytes[:_CONFIG_BYTES].tobytes():
        raise InputError(f"it is from {advice_for_model(path.parent)}")
    return _with_distinct_output_names(import_module(f"vkviz.formats.{reader}").read(file, method))


def _check_limits(graph: Graph) -> None:
    """Those that can wait until the file is read. Inference checks what nodes compute."""
    check_limit(len(graph.values), MAX_VALUES, "values")
    for name in (*graph.values, *graph.nodes_by_name, *graph.output_values):
        check_limit(len(name), MAX_NAME_LENGTH, "characters", "a name")
        if "\0" in name:  # a zip or a window would cut it there
            raise ValueError(f"the name {name!r} has a null character")
    for each in graph.inputs:
        check_spec(each.name, each.spec)
    for state in graph.states:
        check_spec(state.name, state.initial.spec)


def _with_sample_inputs(graph: Graph) -> Graph:
    for sample in samples().values():
        if sample.path == graph.path and sample.inputs:
            examples = map(Weight.of, read_tensors(sample.inputs).arrays.values())
            inputs = (replace(port, example=each) for port, each in zip(graph.inputs, examples, strict=True))
            return replace(graph, inputs=tuple(inputs))
    return graph


def locate(file: str | os.PathLike[str]) -> Path:
    path = expanded(file)
    with refusing_damage("open", path):  # even looking may be refused
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            path.stat()  # `is_file` would hide the reason
        if path.name == FOLDER_INDEX and path.is_file() and read_tensors(path.parent).is_dump:
            return path.parent  # a file picker cannot choose a folder
        if path.is_file() or (path / FOLDER_INDEX).is_file():
            return path
    if sample := samples().get(str(file)):
        return sample.path
    if path.is_dir():
        with refusing_damage("open", path):
            models = sorted(each for suffix in (".pte", ".pt2", ".onnx") for each in _near_top(path, suffix))
            if not models and (advice := advice_for_model(path)):
                raise InputError(f"it is {advice}")
        raise InputError(f"{path} is a folder; name a model file in it" + (f", such as {models[0]}" if models else ""))
    nearest = difflib.get_close_matches(str(file), samples(), n=1)
    raise InputError(
        f"there is no file or sample named {file}" + "".join(f"; did you mean {name}?" for name in nearest)
    )


def _near_top(folder: Path, suffix: str) -> list[Path]:
    return [*folder.glob(f"*{suffix}"), *folder.glob(f"onnx/*{suffix}")]


def _with_distinct_output_names(graph: Graph) -> Graph:
    """If a name such as `output_1` would mean two tensors, every output goes by the model's own name for it."""
    values = set(graph.values)

    def is_free(name: str, port: Output) -> bool:
        return graph.aliases.get(name, port.value) == port.value and (name == port.value or name not in values)

    if all(is_free(port.name, port) for port in graph.outputs):
        return graph
    renamed: dict[str, Output] = {}
    for number, port in enumerate(graph.outputs):
        own = [alias for alias, value in graph.aliases.items() if value == port.value]
        chosen = [] if port.name == f"output_{number}" else [port.name]
        free = (each for each in (*chosen, *own, port.value) if each not in renamed and is_free(each, port))
        name = next(free, f"{port.value}.output_{number}")
        renamed[name] = port._replace(name=name)
    return replace(graph, outputs=tuple(renamed.values()))
