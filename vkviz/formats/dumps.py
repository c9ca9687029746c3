"""A dump: tensors, with the graph that made them and the facts of the device, so that it opens with nothing else."""

import atexit
import dataclasses
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from vkviz.formats.beside import inside
from vkviz.formats.containers import Tensors
from vkviz.formats.graph_json import contents, text
from vkviz.formats.graph_json.attributes import to_json
from vkviz.formats.graph_json.entries import TensorEntry
from vkviz.formats.graph_json.reading import Surroundings, as_graph, check_method
from vkviz.formats.graph_json.shader_files import shader_files
from vkviz.formats.graph_json.writing import as_entries
from vkviz.formats.saving import check_place
from vkviz.formats.tensor_files import TensorFile, write_tensors
from vkviz_runtime.errors import InputError
from vkviz_runtime.gpu.interface import DeviceInfo
from vkviz_runtime.graph import Array, Graph, TensorSpec, UserShader, Weight
from vkviz_runtime.graph.weights import LazyArrays
from vkviz_runtime.kernel.limits import Limits
from vkviz_runtime.kernel.tensor import Tensor


class Recording(NamedTuple):
    arrays: Mapping[str, Array]
    device: DeviceInfo
    title: str


@dataclasses.dataclass(frozen=True, eq=False)
class DumpedGraph(Graph):
    """`dataclasses.replace` leaves the recording behind, as it is not true of a changed graph."""

    recording: Recording | None = dataclasses.field(default=None, init=False)


class _Device(msgspec.Struct):
    kind: str = ""
    api_version: str = ""
    driver: str = ""
    subgroup_size: int = 0
    limits: Limits = Limits()


class _Header(msgspec.Struct):
    graph: Any
    device: str | None = None
    device_facts: _Device = msgspec.field(default_factory=_Device)
    shaping: dict[str, TensorEntry] = {}
    shaders: dict[str, bytes] = {}


def write_dump(
    path: Path,
    graph: Graph,
    tensors: Tensors,
    facts: Mapping[str, Any],
    *,
    device: DeviceInfo | None = None,
    placed: Mapping[str, Tensor] | None = None,
    shaping: Mapping[str, Array] | None = None,
    complete: bool = True,
) -> list[str]:
    """Returns the tensors' names. With `complete`, the graph's weights and examples are added unless they are given.

    `facts` are JSON, with the device's name as "device". `placed` tells how tensors lay on it, and `shaping` holds the
    small ones that shapes depend on, for a dump that may lack them.
    """
    specs: dict[str, TensorSpec] = {}

    def noted() -> Iterator[tuple[str, Array]]:
        for name, array in tensors:
            specs[name] = TensorSpec.of(array)
            yield name, array
        for name, weight in _weights(graph).items() if complete else ():
            if name not in specs:
                specs[name] = weight.spec
                yield name, weight.read()

    def header() -> dict[str, Any]:
        about = {**facts, "tensors": {name: _described(spec, (placed or {}).get(name)) for name, spec in specs.items()}}
        if device:
            about["device_facts"] = _Device(**{key: getattr(device, key) for key in _Device.__struct_fields__})
        about["shaping"] = {
            name: TensorEntry(shape=array.shape, dtype=TensorSpec.of(array).dtype, data=to_json(array.ravel()))
            for name, array in (shaping or {}).items()
        }
        return dict(msgspec.to_builtins(about | _embedded(_with_inputs(graph, specs))))

    check_place(path, graph.files)
    write_tensors(path, noted(), header)
    return list(specs)


def _weights(graph: Graph) -> dict[str, Weight]:
    examples = {each.name: each.example for each in graph.inputs if each.example}
    return {**examples, **graph.constants, **{each.name: each.initial for each in graph.states}}


def _described(spec: TensorSpec, tensor: Tensor | None) -> dict[str, Any]:
    return spec._asdict() | ({**tensor.layout._asdict(), "stored": tensor.stored} if tensor else {})


def _with_inputs(graph: Graph, specs: Mapping[str, TensorSpec]) -> Graph:
    """Each input's example has the shape of the call. Its content is in the dump, if anywhere."""
    inputs = (
        dataclasses.replace(port, example=Weight.zeros(port.spec._replace(shape=shape)))
        for port in graph.inputs
        for shape in [specs.get(port.name, (port.example or port).spec).shape]
    )
    return dataclasses.replace(graph, inputs=tuple(inputs))


def _embedded(graph: Graph) -> dict[str, Any]:
    shaders: dict[str, bytes] = {}
    homes: dict[Path, int] = {}

    def tensor(name: str, weight: Weight) -> TensorEntry:
        # A number that shapes depend on must not be rounded, as the device's copy may have been.
        with suppress(InputError):  # it cannot be read
            if name in graph.constants and (entry := contents.inline(weight)):
                return entry
        return TensorEntry(shape=weight.spec.shape, dtype=weight.spec.dtype, key=name)

    def shader(given: UserShader) -> str:
        home, files = homes.setdefault(given.path, len(homes) + 1), shader_files(given)
        shaders.update((f"{home}/{name}", content) for name, content in files.contents.items())
        return f"{home}/{files.main}"

    return {"graph": as_entries(graph, tensor, shader), "shaders": shaders}


def read_dump(file: TensorFile, method: str | None) -> DumpedGraph:
    if "graph" not in file.header:
        made_by = "`vkviz run` or an earlier vkviz" if file.is_dump else "another program"
        raise InputError(f"it holds tensors and no graph, as it was made by {made_by}; it can serve as --inputs")
    header = text.as_entry(dict(file.header), _Header)
    entry = text.as_graph_entry(header.graph)
    check_method(method, entry.method)
    readers: dict[str, Callable[[], Array]] = {name: partial(file.arrays.__getitem__, name) for name in file.arrays}
    arrays = LazyArrays(readers | {name: contents.made(each).read for name, each in header.shaping.items()})
    title = file.path.resolve().name

    def tensor(given: TensorEntry) -> Weight:
        if given.key is None or given.shape is None or given.dtype is None:
            raise InputError("a tensor of a dump has a key, a shape and a type")
        return contents.stored(arrays, given.key, TensorSpec(given.shape, given.dtype), title)

    graph = as_graph(entry, Surroundings(tensor, _unpacked(header.shaders)), file.path)
    dumped = DumpedGraph(**{each.name: getattr(graph, each.name) for each in dataclasses.fields(graph)})
    device = DeviceInfo(-1, header.device or "an unknown device", **msgspec.structs.asdict(header.device_facts))
    object.__setattr__(dumped, "recording", Recording(arrays, device, title))
    return dumped


def _unpacked(shaders: Mapping[str, bytes]) -> Path:
    """The compiler needs files. They last as long as this process."""
    folder = Path(tempfile.gettempdir()).resolve() / f"vkviz-{uuid.uuid4().hex}"
    if shaders:
        folder.mkdir(mode=0o700)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for location, content in shaders.items():
        path = inside(folder, location)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise InputError(f"cannot unpack its shader {location}: {error.strerror}") from error
    return folder
