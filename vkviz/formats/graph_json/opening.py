"""Open a graph's own file, with the tensors and shaders beside it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vkviz.formats.beside import inside
from vkviz.formats.graph_json import contents, text
from vkviz.formats.graph_json.entries import TensorEntry
from vkviz.formats.graph_json.reading import Surroundings, as_graph, check_method
from vkviz.formats.tensor_files import read_tensors
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, Weight
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.tensor import Array


def read(file: MappedFile, method: str | None) -> Graph:
    entry = text.as_graph_entry(text.decoded(file.bytes))
    check_method(method, entry.method)
    folder = file.path.resolve().parent
    opened: dict[str, tuple[Path, Mapping[str, Array]]] = {}

    def tensor(given: TensorEntry) -> Weight:
        if not (location := given.file or entry.tensors):
            raise InputError('"key" needs a "file", or "tensors" at the top of the graph')
        if location not in opened:
            if not (path := inside(folder, location)).is_file():
                raise InputError(f"its content is in {location}, which is not beside the graph")
            opened[location] = path, read_tensors(path).arrays
        path, arrays = opened[location]
        weight = contents.from_file(given, arrays, location)
        return contents.Described(weight.spec, weight.read, given, path) if given.file else weight

    graph = as_graph(entry, Surroundings(tensor, folder), file.path)
    return replace(graph, files=tuple(path for path, _ in opened.values()))
