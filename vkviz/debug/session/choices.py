"""What the user chose of a call's inputs, and what vkviz makes up for the rest."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from operator import gt
from typing import NamedTuple

import msgspec
import numpy as np

from vkviz import wording
from vkviz.debug.inputs import example_at, fitted, seeded
from vkviz.debug.shapes import dim_values, made_up_dims
from vkviz.formats.origin import Origin
from vkviz.wording import listing
from vkviz_runtime.graph import Graph
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.runner.run import Kernels
from vkviz_runtime.tensor import Array, Shape


class InputNote(NamedTuple):
    """Where an input's values come from."""

    text: str
    is_real: bool  # neither made up nor repeated


@dataclass
class InputChoices:
    seed: int
    inherited: Origin  # from the dump that the graph is from
    arrays: dict[str, Array] = field(default_factory=dict)  # a resize crops or repeats them
    dims: set[str] = field(default_factory=set)
    captured: Collection[str] = ()  # the inputs that a capture's program had

    def inputs_at(self, graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Array]:
        return {
            port.name: fitted(self.arrays[port.name], shapes[port.name])
            if port.name in self.arrays
            else seeded(graph, port, shapes[port.name], self.seed)
            for port in graph.inputs
        }

    def made_up_inputs(self, graph: Graph, shapes: Mapping[str, Shape]) -> list[str]:
        return [
            port.name
            for port in graph.inputs
            if port.name not in self.arrays
            and port.name not in self.captured
            and (self.seed or not example_at(port, shapes[port.name]) or port.name in self.inherited.made_up_inputs)
        ]

    def recall_shapes(self, earlier: Mapping[str, Shape]) -> None:
        """These arrays have been given again as a resize had repeated them. Keep only what was first given."""
        for name, array in self.arrays.items():
            if name in earlier and len(earlier[name]) == array.ndim:
                part = tuple(slice(size) for size in earlier[name])
                self.arrays = self.arrays | {name: np.asarray(array[part])}

    @property
    def given_shapes(self) -> dict[str, Shape]:
        return {name: array.shape for name, array in self.arrays.items()}

    def notes(self, graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, InputNote]:
        made_up = self.made_up_inputs(graph, shapes)
        notes = dict.fromkeys(made_up, InputNote("made up", False))
        notes |= dict.fromkeys(self.captured, InputNote("from the capture", True))
        for port in (each for each in graph.inputs if each.name not in notes):
            is_given = port.name in self.arrays
            had = self.arrays[port.name].shape if is_given else (port.example or port).spec.shape
            is_repeated = any(map(gt, shapes[port.name], had))
            change = f", {'repeated' if is_repeated else 'cropped'} from {wording.sizes(had)}"
            text = ("yours" if is_given else "from the file") + ("" if had == shapes[port.name] else change)
            notes[port.name] = InputNote(text, not is_repeated)
        return notes

    def made_up_sizes(self, graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, int]:
        open_dims = {*(dim.name for dim in made_up_dims(graph)), *self.inherited.made_up_sizes} - self.dims
        return {name: size for name, size in dim_values(graph, shapes).items() if name in open_dims}

    def origin(self, graph: Graph, shapes: Mapping[str, Shape], options: Options, kernels: Kernels) -> Origin:
        """A new run of a dump has that dump's overrides and edited constants, beside its own."""
        edited_constants = (name for name in self.inherited.edited if name in graph.constants)
        return msgspec.structs.replace(
            self.inherited,
            kernels=kernels,
            made_up_inputs=tuple(self.made_up_inputs(graph, shapes)),
            made_up_sizes=self.made_up_sizes(graph, shapes),
            overrides=self.inherited.overrides | dict(_overrides_in(options)),
            edited=tuple(dict.fromkeys([*edited_constants, *options.edits])),
            saturated=tuple(name for name in self.inherited.saturated if name not in self.arrays),
        )


def _overrides_in(options: Options) -> Iterator[tuple[str, str]]:
    yield from ((what, str(value)) for what, value in options.of_whole_graph.items() if value)
    yield from ((f"{name} stored as", f"({layout})") for name, layout in options.layouts.items())
    if options.float32_nodes:
        yield "float32 for", listing(sorted(options.float32_nodes))
