"""The releases whose exporter could have written a file. A .pte does not say, but some signs are sure."""

from collections.abc import Iterator

from vkviz.executorch.operators import ROTARY, exporters_of
from vkviz.executorch.releases import EVERY, Releases, between, since
from vkviz.formats.pte import schema
from vkviz.formats.pte.container import Container
from vkviz.formats.pte.delegate import BACKEND
from vkviz.formats.pte.flatbuffer import root_offsets
from vkviz.formats.pte.stated import StatedCall, StatedMethod, tensors_in


def possible_exporters(stated: StatedMethod, container: Container) -> Releases:
    """A sign that contradicts a surer one is passed over, as another tool may have rewritten the file."""
    calls = [call for delegate in stated.delegates for call in delegate.calls]
    possible = EVERY
    for releases in (*_by_calls(calls), *_by_encoding(container, stated.graph.method)):
        possible = possible & releases or possible
    return possible


def _by_calls(calls: list[StatedCall]) -> Iterator[Releases]:
    operators = dict.fromkeys(call.op for call in calls)
    yield from map(exporters_of, operators)
    tables = tensors_in([call.arguments[:1] for call in calls if call.op == "aten.index.Tensor"])
    if any(len(table.shape) > 1 for table in tables) and operators.keys().isdisjoint(ROTARY):
        yield since("1.5")  # before it, only that fused pattern let one through


def _by_encoding(container: Container, method: str) -> Iterator[Releases]:
    """flatc lays a table's fields out in order. A builder that is called field by field lays them out backwards."""
    program = root_offsets(schema.Program, container.file.bytes, container.data.span)
    is_by_flatc = program["methods"] < program["inline_constants"]
    if is_by_flatc:
        yield between("1.0", "1.1")
    for each in (each for each in container.program.methods if each.name == method):
        for delegate in (delegate for delegate in each.delegates if delegate.backend == BACKEND):
            blob, _ = container.vulkan_blob(delegate.blob)
            graph = root_offsets(schema.VulkanGraph, blob.file.bytes, blob.span)
            if graph["calls"] < graph["values"]:  # as exported, and not as vkviz writes it again
                yield since("1.6") if graph["storage_override"] else between("1.0", "1.5")  # 1.6 writes defaults too
                yield EVERY if is_by_flatc else since("1.2")
