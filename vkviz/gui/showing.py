"""`vkviz.show`. The toolkit makes one window in a process, so each call starts a child: this file."""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from vkviz.formats.building import GraphBuilder
from vkviz.formats.dumps import recording_of
from vkviz.formats.editing import set_shaders
from vkviz.formats.gfxr.capture import Capture
from vkviz.formats.loading import load_file, locate
from vkviz.gui.control.document import UNTITLED, Document
from vkviz.gui.display import find_screen
from vkviz.gui.saving.bundle import Bundle, Manifest
from vkviz_runtime.errors import InputError, SetupError, VkvizError
from vkviz_runtime.graph import Graph
from vkviz_runtime.runner.bare import check_dataflow
from vkviz_runtime.trace.trace import Trace, Upload

_REFUSAL, _TRACE = "refusal.txt", "trace.pickle"


def show(graph: Graph | GraphBuilder | Capture | Trace | str | os.PathLike[str]) -> None:
    """Open the app on a copy of a graph or a trace, or on a file, and return when its window closes."""
    if isinstance(graph, Capture):
        graph = graph.path or graph.trace
    if not isinstance(graph, Graph | GraphBuilder | Trace | str | os.PathLike):
        raise InputError(f"show takes a graph, a capture, a trace or a file, and not {type(graph).__name__}")
    if isinstance(graph, Trace):
        check_dataflow(graph)
    find_screen()
    graph = graph.built() if isinstance(graph, GraphBuilder) else graph
    if isinstance(graph, Graph) and recording_of(graph) and graph.path:  # only its file has the tensors
        graph = graph.path
    with tempfile.TemporaryDirectory(prefix="vkviz-") as folder:
        file = []
        if isinstance(graph, Graph):
            Bundle(Path(folder)).write(graph, Manifest(graph.path.stem if graph.path else UNTITLED))
        elif isinstance(graph, Trace):
            _write_trace(graph, Path(folder, _TRACE))
        else:
            file = [str(locate(graph))]
        status = subprocess.run([sys.executable, "-P", "-m", __name__, folder, *file], check=False).returncode
        if (refusal := Path(folder, _REFUSAL)).exists():
            raise (SetupError if status == 3 else InputError)(refusal.read_text(encoding="utf-8"))
    if status:
        raise SetupError(f"the app ended with status {status}")


def _write_trace(trace: Trace, path: Path) -> None:
    """With the content of each upload, and without the identity, which only this process keeps unique."""
    with path.open("wb") as file:
        pickler = pickle.Pickler(file)
        pickler.dispatch_table = {Upload: lambda each: (Upload, (each.tensor, partial(np.asarray, each.read())))}
        pickler.dump((trace.resources, trace.commands, trace.values, trace.uploads, trace.reads, trace.writes))


def _serve(folder: Path, file: str | None = None) -> None:
    from vkviz.gui.launch import launch

    try:
        if file:
            document = Document(load_file(file))
        elif (folder / _TRACE).exists():  # in the private folder that the parent has just made
            document = Document(Trace(*pickle.loads((folder / _TRACE).read_bytes())), title="Trace")
        else:
            graph, manifest, shaders, *_ = Bundle(folder).read()
            document = Document(set_shaders(graph, shaders), title=manifest.title)
        launch(document, {}, lambda _: None)
    except VkvizError as error:
        (folder / _REFUSAL).write_text(str(error), encoding="utf-8", errors="replace")
        sys.exit(3 if isinstance(error, SetupError) else 2)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), *sys.argv[2:])
