"""Make a session's overrides a graph's own choices."""

from dataclasses import replace

from vkviz_runtime.graph import Format, Graph, Node, Weight
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.tensor import Layout


def with_overrides(graph: Graph, options: Options) -> Graph:
    """With no override, the result runs as `graph` does with them. Only an edited result has no place in a graph."""
    formats = dict(graph.formats)
    for name in graph.values if options.storage or options.packing else ():
        chosen = formats.get(name, Format())
        layout = (chosen.layout or Layout()).overridden(options.storage, options.packing)
        formats[name] = chosen._replace(layout=layout)
    for name, layout in options.layouts.items():
        formats[name] = formats.get(name, Format())._replace(layout=layout)
    edited = {name: Weight.of(array) for name, array in options.edits.items() if name in graph.constants}
    return replace(
        graph,
        nodes=_keeping_float32(graph.nodes, options.float32_nodes) if options.float32_nodes else graph.nodes,
        constants={**graph.constants, **edited},
        formats=formats,
        precision=options.precision.dtype if options.precision else graph.precision,
        local_sizes=dict(options.local_sizes),
    )


def _keeping_float32(nodes: tuple[Node, ...], names: frozenset[str]) -> tuple[Node, ...]:
    def marked(node: Node) -> Node:
        regions = tuple(replace(each, nodes=_keeping_float32(each.nodes, names)) for each in node.regions)
        is_kept = node.keeps_float32 or (node.written_as or node.name) in names
        return replace(node, regions=regions, keeps_float32=is_kept)

    return tuple(map(marked, nodes))
