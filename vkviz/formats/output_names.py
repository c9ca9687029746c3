"""Outputs are `output_0`, `output_1`, ... by position, unless the model itself uses such a name for something else."""

from dataclasses import replace

from vkviz_runtime.graph import Graph, Output


def with_distinct_output_names(graph: Graph) -> Graph:
    """If one of the names would mean two tensors, every output goes by the model's own name for it."""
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
