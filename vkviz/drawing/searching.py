"""Find blocks, nodes, inputs, outputs and weights by a few words."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vkviz import wording
from vkviz.drawing.blocks import NodeBlock, is_prepacking
from vkviz.drawing.outline import Outline
from vkviz_runtime.graph import Graph
from vkviz_runtime.graph.graph import once_per_graph

_MADE_UP = re.compile(r"constant_\d+")  # for a weight that its file does not name
_BETWEEN_SIZES = re.compile(r"(?<=\d)\s*[x,]\s*(?=\d)")


class Match(NamedTuple):
    name: str  # of the block, node, input or output to go to
    tensor: str | None
    title: str
    detail: str
    block: NodeBlock | None = None


def matcher(query: str) -> Callable[[str], bool]:
    """A text must hold every word. A shape may be typed as 1x8 or [1, 8], and `layer.1` does not find `layer.10`."""
    words = [word.strip("[]()") for word in _normal(query).split()]
    patterns = [re.compile(rf"(?!(?<=\d)\d){re.escape(word)}(?!(?<=\d)\d)") for word in words]
    parts = [part for word in words for part in word.split("×")]

    def matches(text: str) -> bool:
        if not all(map(text.casefold().__contains__, parts)):  # as for most, and the patterns are slow
            return False
        normal = _normal(text)
        return all(pattern.search(normal) for pattern in patterns)

    return matches


def search(outline: Outline, root: NodeBlock, graph: Graph | None, query: str) -> list[Match]:
    """The very name comes first, and then what has the words in its title."""
    matches, exact = matcher(query), query.strip()
    found = [match for match, text in _entries(outline, root, graph) if matches(text)] if exact else []
    return sorted(found, key=lambda each: (exact not in (each.name, each.tensor, each.detail), not matches(each.title)))


@once_per_graph
def parameter_names(graph: Graph) -> dict[str, str]:
    """What the model calls each weight, prepacked or not."""
    names = {name: name for name in graph.constants}
    names |= {name: alias for alias, name in graph.aliases.items() if name in names and _MADE_UP.fullmatch(name)}
    for node in filter(is_prepacking, graph.nodes):
        names |= {result: names[weight] for result in node.outputs for weight in node.reads if weight in names}
    return names


def _entries(outline: Outline, root: NodeBlock, graph: Graph | None) -> Iterator[tuple[Match, str]]:
    """Each with the text to look in."""

    def shape(tensor: str) -> str:
        """In a capture each would have to be guessed, and a long one has a hundred thousand."""
        return wording.sizes(outline.specs[tensor].shape) if tensor in outline.specs and not outline.view_of else ""

    for block in root.inner():
        title = root.relative(block.path) or block.title
        yield Match(block.name, None, title, wording.counted(len(block.nodes), "node"), block), block.path or title
    ports = [(name, name, "input") for name in outline.inputs]
    ports += [(each.name, each.name, "state") for each in graph.states] if graph else []
    ports += [(each.name, each.value, "output") for each in graph.outputs] if graph else []
    for name, tensor, role in ports:
        yield Match(name, tensor, name, role), f"{name} {role} {shape(tensor)}"
    for node in root.nodes:
        results = list(node.outputs if outline.view_of else map(shape, node.outputs))
        text = " ".join([node.name, node.op, node.module, *results])
        module = root.relative(node.module)
        title, detail = (module, node.name) if module else (node.name, " ".join(results[:1]))
        yield Match(node.name, next(iter(node.outputs), None), title, detail), text
    weights = dict(parameter_names(graph)) if graph else {}
    for node in root.nodes:
        for tensor in node.reads:
            if name := weights.pop(tensor, ""):  # with its first reader
                yield Match(node.name, tensor, root.relative(name), "weight"), f"{name} {tensor} weight {shape(tensor)}"


def _normal(text: str) -> str:
    return _BETWEEN_SIZES.sub("×", text.casefold())
