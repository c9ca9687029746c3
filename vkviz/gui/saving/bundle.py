"""A document in a folder of its own, for another process: the one after a kill, or the one that `show` starts."""

import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from vkviz.formats.graph_json import contents, save_graph
from vkviz.formats.graph_json.entries import TensorEntry
from vkviz.formats.loading import load
from vkviz.formats.saving import replacing
from vkviz.formats.tensor_files import read_tensors, write_tensors
from vkviz.gui.control.experiment import Experiment
from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Graph, UserShader, Weight
from vkviz_runtime.tensor import Array, Extents, Layout
from vkviz_runtime.tensor.types import convert

MANIFEST, _GRAPH = "label.json", "graph.json"  # as older versions wrote them


class Overrides(msgspec.Struct):
    """The arrays that belong to them are in the files that `inputs` and `edits` name."""

    settings: dict[str, str | int] = {}  # Session keywords
    sizes: dict[str, int] = {}
    layouts: dict[str, Layout] = {}
    local_sizes: list[tuple[tuple[str, int], Extents | None]] = []
    inputs: str | None = None
    edits: str | None = None
    float32_nodes: frozenset[str] = frozenset()


class Manifest(msgspec.Struct):
    title: str
    file: str | None = None  # where it came from
    method: str = ""
    is_modified: bool = False
    has_graph: bool = True  # or else `file` has it
    shaders: dict[str, str] = {}  # each node's own file, of which the bundle has a copy
    typed: dict[str, str] = {}  # by file, what the shader editor holds
    overrides: Overrides = msgspec.field(default_factory=Overrides)


class Contents(NamedTuple):
    graph: Graph
    manifest: Manifest
    shaders: dict[str, UserShader]  # also those that the graph does not have
    typed: dict[Path, str]
    experiment: Experiment


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._copies: dict[Weight, Weight] = {}  # a copy of each weight; a large one is written only once
        self._written_graph: Graph | None = None
        self._array_files: dict[str, Mapping[str, Array]] = {}
        self._numbers = itertools.count()

    def write(self, graph: Graph, manifest: Manifest, experiment: Experiment | None = None) -> None:
        """The manifest comes last, so a folder that has one is whole."""
        if manifest.has_graph and graph is not self._written_graph:
            self._keep_weights(graph)
            save_graph(_with_weights(graph, lambda each: self._copies.get(each, each)), self.folder / _GRAPH)
            self._written_graph = graph
        shaders = {
            node.name: str(node.shader.path.absolute()) for node in graph.nodes if node.shader
        } | manifest.shaders
        overrides = self._described(experiment or Experiment(), manifest.overrides.settings)
        told = msgspec.to_builtins(manifest) | {"shaders": shaders, "overrides": msgspec.to_builtins(overrides)}
        with replacing(self.folder / MANIFEST) as draft:
            draft.write_text(json.dumps(told), encoding="ascii")
        for name in self._array_files.keys() - {overrides.inputs, overrides.edits}:
            (self.folder / name).unlink()
            del self._array_files[name]

    def with_copied_weights(self, graph: Graph) -> Graph:
        """Reading the bundle's copies of a model's weights, as the model's own file may have been written over."""
        return _with_weights(graph, lambda each: each if _is_from_file(each) else _plain(self._copies.get(each, each)))

    @property
    def written_at(self) -> float:
        return (self.folder / MANIFEST).stat().st_mtime

    def manifest(self) -> Manifest:
        try:
            return msgspec.convert(json.loads((self.folder / MANIFEST).read_bytes()), Manifest)
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"cannot read {self.folder / MANIFEST}: {error}") from error

    def read(self) -> Contents:
        manifest = self.manifest()
        if manifest.has_graph:
            graph = replace(_with_weights(load(self.folder / _GRAPH), _plain), path=None)
        else:
            graph = load(str(manifest.file), manifest.method or None)
        shaders, typed = {}, {Path(file): text for file, text in manifest.typed.items()}
        for node in (each for each in graph.nodes if each.name in manifest.shaders):
            own = Path(manifest.shaders[node.name])
            if node.shader and not own.is_file():
                shaders[node.name] = node.shader
                typed |= {node.shader.path: typed.pop(own)} if own in typed else {}
            else:
                shaders[node.name] = (node.shader or UserShader(own))._replace(path=own)
        return Contents(graph, manifest, shaders, typed, self._experiment(manifest.overrides))

    def _described(self, experiment: Experiment, settings: dict[str, str | int]) -> Overrides:
        inputs, edits = map(self._keep_arrays, (experiment.inputs, experiment.edits))
        local_sizes = list(experiment.local_sizes.items())
        sizes, layouts = dict(experiment.sizes), dict(experiment.layouts)
        return Overrides(settings, sizes, layouts, local_sizes, inputs, edits, experiment.float32_nodes)

    def _experiment(self, overrides: Overrides) -> Experiment:
        inputs, edits = (
            {key: np.array(array) for key, array in read_tensors(self.folder / name).arrays.items()} if name else {}
            for name in (overrides.inputs, overrides.edits)
        )
        local_sizes = dict(overrides.local_sizes)
        return Experiment(inputs, overrides.sizes, overrides.layouts, local_sizes, edits, overrides.float32_nodes)

    def _keep_arrays(self, arrays: Mapping[str, Array]) -> str | None:
        """Returns the name of their file. New ones get a new file, as the last manifest still names the old."""
        if not arrays:
            return None
        name = next((name for name, kept in self._array_files.items() if _are_same(kept, arrays)), None)
        if not name:
            name = f"arrays-{next(self._numbers)}.safetensors"
            write_tensors(self.folder / name, arrays.items(), {})
            self._array_files[name] = arrays
        return name

    def _keep_weights(self, graph: Graph) -> None:
        examples = (each.example for each in graph.inputs if each.example)
        weights = dict.fromkeys([*graph.constants.values(), *(each.initial for each in graph.states), *examples])
        entries = {each: contents.inline(each) for each in weights if each not in self._copies}
        self._copies |= {each: contents.made(entry) for each, entry in entries.items() if entry}
        new = [each for each, entry in entries.items() if not entry]
        if not new:
            return
        file = self.folder / f"weights-{len(self._copies)}.safetensors"
        read = (np.asarray(convert(np.asarray(each.read()), each.spec.dtype, "a weight"), order="C") for each in new)
        write_tensors(file, ((str(key), array) for key, array in enumerate(read)), {})
        arrays = read_tensors(file).arrays
        for key, each in enumerate(new):
            copy = contents.stored(arrays, str(key), each.spec, file.name)
            self._copies[each] = contents.Described(each.spec, copy.read, TensorEntry(key=str(key)), file)


def _are_same(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return first.keys() == second.keys() and all(first[name] is second[name] for name in first)


def _is_from_file(weight: Weight) -> bool:
    return isinstance(weight, contents.Described) and weight.file is not None


def _plain(weight: Weight) -> Weight:
    """With no word of its file, which will not last."""
    return Weight(weight.spec, weight.read) if _is_from_file(weight) else weight


def _with_weights(graph: Graph, change: Callable[[Weight], Weight]) -> Graph:
    return replace(
        graph,
        constants={name: change(each) for name, each in graph.constants.items()},
        states=tuple(each._replace(initial=change(each.initial)) for each in graph.states),
        inputs=tuple(replace(each, example=each.example and change(each.example)) for each in graph.inputs),
    )
