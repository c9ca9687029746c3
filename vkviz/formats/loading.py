"""Open a model file, a dump or a sample."""

import difflib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from vkviz.formats.containers import FOLDER_INDEX
from vkviz.formats.samples import samples
from vkviz.formats.tensor_files import DUMP_SUFFIXES, read_tensors
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Weight
from vkviz_runtime.graph.types import check_size
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.host import collector_paused

# Each reader is imported when it is needed: the onnx package alone takes a third of a second.
_READERS = {
    ".pte": "pte.method",
    ".bpte": "pte.method",
    ".pt2": "pt2.program",
    ".onnx": "onnx.model",
    ".json": "graph_json",
}
MODEL_SUFFIXES = tuple(_READERS)
OPENED_SUFFIXES = (*MODEL_SUFFIXES, *DUMP_SUFFIXES)


@collector_paused()
def load(file: str | os.PathLike[str], method: str | None = None) -> Graph:
    """The graph of a model file or a dump, or of the sample with this name. Weights are not read yet."""
    path = locate(file)
    read = _reader(path)
    try:
        graph = read(method)
        for each in graph.inputs:
            check_size(each.name, each.spec)
        for state in graph.states:
            check_size(state.name, state.initial.spec)
    except (InputError, OSError) as error:
        raise InputError(f"cannot open {path}: {error}") from error
    except (ValueError, LookupError, RecursionError) as error:
        detail = str(error) if isinstance(error, ValueError) else "it refers to an entry that it does not have"
        raise InputError(f"cannot open {path}: the file is damaged ({detail})") from error
    return _with_sample_inputs(graph)


def _with_sample_inputs(graph: Graph) -> Graph:
    for sample in samples().values():
        if sample.path == graph.path and sample.inputs:
            examples = map(Weight.of, read_tensors(sample.inputs).arrays.values())
            inputs = (replace(port, example=each) for port, each in zip(graph.inputs, examples, strict=True))
            return replace(graph, inputs=tuple(inputs))
    return graph


def is_pte(graph: Graph) -> bool:
    return graph.path is not None and graph.path.suffix.lower() in (".pte", ".bpte")


def locate(file: str | os.PathLike[str]) -> Path:
    path = Path(file).expanduser()
    if path.name == FOLDER_INDEX and path.is_file() and read_tensors(path.parent).is_dump:
        return path.parent  # a file picker cannot choose a folder
    if path.is_file() or (path / FOLDER_INDEX).is_file():
        return path
    if sample := samples().get(str(file)):
        return sample.path
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a model file in it")
    nearest = difflib.get_close_matches(str(file), samples(), n=1)
    raise InputError(
        f"there is no file or sample named {file}" + "".join(f"; did you mean {name}?" for name in nearest)
    )


def _reader(path: Path) -> Callable[[str | None], Graph]:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in DUMP_SUFFIXES:
        return partial(import_module("vkviz.formats.dumps").read_dump, read_tensors(path))
    if suffix not in MODEL_SUFFIXES:
        raise InputError(f"cannot open {path}: the name of a model or a dump ends in {', '.join(OPENED_SUFFIXES)}")
    return partial(import_module(f"vkviz.formats.{_READERS[suffix]}").read, MappedFile(path))
