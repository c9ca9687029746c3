"""`vkviz.show`. The toolkit makes one window in a process, so each call starts a child: this file."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from vkviz.formats.building import GraphBuilder
from vkviz.formats.dumps import recording_of
from vkviz.formats.editing import set_shaders
from vkviz.formats.loading import load, locate
from vkviz.gui.control.document import UNTITLED, Document
from vkviz.gui.display import find_screen
from vkviz.gui.saving.bundle import Bundle, Manifest
from vkviz_runtime.errors import InputError, SetupError, VkvizError
from vkviz_runtime.graph import Graph

_REFUSAL = "refusal.txt"


def show(graph: Graph | GraphBuilder | str | os.PathLike[str]) -> None:
    """Open the app on a graph or a file, and return when its window closes. The caller's graph does not change."""
    if not isinstance(graph, Graph | GraphBuilder | str | os.PathLike):
        raise InputError(f"show takes a graph or a file, and not {type(graph).__name__}")
    find_screen()
    graph = graph.built() if isinstance(graph, GraphBuilder) else graph
    if isinstance(graph, Graph) and recording_of(graph) and graph.path:  # only its file has the tensors
        graph = graph.path
    with tempfile.TemporaryDirectory(prefix="vkviz-") as folder:
        if isinstance(graph, Graph):
            Bundle(Path(folder)).write(graph, Manifest(graph.path.stem if graph.path else UNTITLED))
        file = [] if isinstance(graph, Graph) else [str(locate(graph))]
        status = subprocess.run([sys.executable, "-P", "-m", __name__, folder, *file], check=False).returncode
        if (refusal := Path(folder, _REFUSAL)).exists():
            raise (SetupError if status == 3 else InputError)(refusal.read_text(encoding="utf-8"))
    if status:
        raise SetupError(f"the app ended with status {status}")


def _serve(folder: Path, file: str | None = None) -> None:
    from vkviz.gui.launch import launch

    try:
        if file:
            document = Document(load(file))
        else:
            graph, manifest, shaders, *_ = Bundle(folder).read()
            document = Document(set_shaders(graph, shaders), title=manifest.title)
        launch(document, {}, lambda _: None)
    except VkvizError as error:
        (folder / _REFUSAL).write_text(str(error), encoding="utf-8", errors="replace")
        sys.exit(3 if isinstance(error, SetupError) else 2)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), *sys.argv[2:])
