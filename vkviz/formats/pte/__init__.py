"""ExecuTorch programs."""

from vkviz_runtime.graph import Graph


def is_pte(graph: Graph) -> bool:
    return graph.path is not None and graph.path.suffix.lower() in (".pte", ".bpte")
