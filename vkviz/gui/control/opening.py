"""What the app does to a graph as it opens it, or opens it again."""

import tempfile
from contextlib import suppress
from pathlib import Path

from vkviz.debug.session import Session
from vkviz.debug.source_match import with_source
from vkviz.formats.graph_json import save_graph
from vkviz.formats.loading import load
from vkviz.gui.control.document import Document
from vkviz_runtime.errors import VkvizError
from vkviz_runtime.graph import Graph


def private_copy(document: Document, scratch: Path) -> Graph:
    """A sample's shaders are there to be edited, and must be whole again for the next time."""
    graph = document.graph
    is_original = document.is_sample and graph.path and not graph.path.is_relative_to(scratch)
    if not (is_original and any(node.shader for node in graph.nodes)):
        return graph
    copy = Path(tempfile.mkdtemp(dir=scratch), document.title)
    save_graph(graph, copy)
    return load(copy)


def read_again(old: Document) -> Document:
    graph = load(str(old.file), old.graph.method or None)
    document = Document(with_source(graph, load(old.source)) if old.source else graph, source=old.source)
    document.is_sample = old.is_sample
    return document


def carry_over(old: Session, new: Session, *, keeps_shaders: bool) -> None:
    """The shaders, inputs, sizes and place, as far as the new graph can take them."""
    for node in (each for each in old.graph.nodes if each.shader and keeps_shaders):
        with suppress(VkvizError):
            new.set_shader(node.name, node.shader)
    if old.has_given_inputs:
        with suppress(VkvizError):
            new.set_inputs(old.inputs)
    with suppress(VkvizError):
        new.resize({dim.name: size for dim, size in old.dims.items() if size != dim.default})
        if old.cursor > old.first_step:
            new.run_to(old.plan.dispatches[old.cursor - 1].node)
