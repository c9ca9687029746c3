"""The open graph with its history. It is ahead of the session, so no failure of a device can cost an edit."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from vkviz.debug.captures.program import Program
from vkviz.drawing.redrawing import LaidOut, redrawn
from vkviz.drawing.scene import Point
from vkviz.formats import editing
from vkviz.formats.gfxr.capture import Capture
from vkviz.formats.graph_json.shader_files import shader_files
from vkviz.formats.samples import samples
from vkviz.gui.control.file_watch import FileWatch
from vkviz.wording import printable
from vkviz_runtime.graph import Graph, UserShader
from vkviz_runtime.plan.inference import has_control
from vkviz_runtime.trace.trace import Trace

UNTITLED = "Untitled"

Subject = Graph | Program | Trace


class Version(NamedTuple):
    graph: Graph
    revision: object  # two versions with the same one differ in nothing that needs saving
    laid_out: LaidOut | None = None  # until the first layout is done


class Document:
    def __init__(
        self, subject: Subject | Capture, *, file: Path | None = None, title: str = "", source: str = ""
    ) -> None:
        """`source` is the file that lent it names. A capture or a trace takes no edit, so its graph stays empty."""
        subject = Program(subject) if isinstance(subject, Capture) else subject
        self.program = subject if isinstance(subject, Program) else None  # only the worker changes it
        self._trace = self.program.capture.trace if self.program else subject if isinstance(subject, Trace) else None
        graph = subject if isinstance(subject, Graph) else editing.EMPTY
        self.file, self.source = file or (self.program.capture if self.program else graph).path, source
        self.is_sample = any(each.path == self.file for each in samples().values())
        self.title = title or (printable(self.file.name) if self.file else UNTITLED)
        self.now = Version(graph, object())
        self.saved: object = self.now.revision
        self.read_files = FileWatch(*filter(None, (self.file, *graph.files)))
        self.copied_shaders: dict[Path, Mapping[str, bytes]] = {}  # what the last save copied from each
        self._filed_shaders = _shaders_from_file(graph)
        self._unrolled: Graph | None = None
        self.path_taken: list[object] = []  # the wiring of the unrolled graph
        self.is_unlocked = False  # the user has chosen to edit it
        self._past: list[Version] = []
        self._future: list[Version] = []

    @property
    def graph(self) -> Graph:
        return self.now.graph

    @property
    def subject(self) -> Subject:
        """What is run."""
        return self.program or self._trace or self.graph

    @property
    def drawn(self) -> Graph | Trace:
        return self._trace or self._unrolled or self.graph

    @property
    def is_unrolled(self) -> bool:
        """It is drawn as the current call runs it, so its boxes are not the graph's nodes, and it takes no edit."""
        return has_control(self.graph)

    def follow_unrolling(self, unrolled: Graph) -> None:
        """Other branches or rounds need another layout."""
        if unrolled is not self._unrolled:
            path: list[object] = [(node.name, node.reads, node.within) for node in unrolled.nodes]
            if path != self.path_taken:
                self.now = self.now._replace(laid_out=None)
            self._unrolled, self.path_taken = unrolled, path

    @property
    def is_modified(self) -> bool:
        return self.now.revision is not self.saved

    @property
    def own_file(self) -> Path | None:
        """The one that a save may replace: never a model's or a sample's."""
        return self.file if self.file and self.file.suffix.lower() == ".json" and not self.is_sample else None

    @property
    def is_being_built(self) -> bool:
        return not (self._trace or self.is_unrolled) and (self.is_modified or self.file == self.own_file)

    @property
    def is_read_only(self) -> bool:
        return not (self.is_being_built or self.is_unlocked)

    @property
    def added_shaders(self) -> dict[str, UserShader]:
        """By node, those that the file does not name."""
        shaders = ((node.name, node.shader) for node in self.graph.all_nodes if node.shader)
        return {name: shader for name, shader in shaders if shader != self._filed_shaders.get(name)}

    def filed_shader(self, node: str) -> UserShader | None:
        return self._filed_shaders.get(node)

    @property
    def changed_files(self) -> list[Path]:
        """A user who has kept their own edits has chosen those over the file."""
        return [] if self.is_modified else self.read_files.changed

    @property
    def can_undo(self) -> bool:
        return bool(self._past)

    @property
    def can_redo(self) -> bool:
        return bool(self._future)

    def begin_with(self, graph: Graph) -> None:
        """As the session has opened it: with shaders that were carried over, or from a private copy."""
        if graph.path and graph.path != self.file:
            self.file, self._filed_shaders = graph.path, _shaders_from_file(graph)
            self.read_files = FileWatch(graph.path)
        self.now = self.now._replace(graph=graph)

    def edit(
        self,
        graph: Graph,
        wishes: Mapping[str, Point] = MappingProxyType({}),
        renamed: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        graph = editing.without_leftovers(self.graph, graph)
        if graph.path:  # nothing may take the file for this graph any more, as a user's runner would
            graph = replace(graph, path=None, methods=())
        self._push(self._version(graph, wishes, renamed))

    def follow_shaders(self, before: Graph, after: Graph) -> None:
        """The session has put a shader on a node. On a model that is only an experiment, and needs no saving."""
        graph = after if self.graph is before else self.graph
        for old, new in zip(before.all_nodes, after.all_nodes, strict=True):
            if graph is not after and old.shader != new.shader and new.name in graph.nodes_by_name:
                graph = editing.set_shaders(graph, {new.name: new.shader})
        version = self._version(graph, {}, {})
        self._push(version if self.is_being_built else version._replace(revision=self.now.revision))

    def rearrange(self, laid_out: LaidOut, *, is_step: bool) -> None:
        """With `is_step`, undo brings the old places back."""
        if is_step:
            self._push(self.now)
        self.now = self.now._replace(laid_out=laid_out)

    def undo(self) -> None:
        self._travel(self._past, self._future)

    def redo(self) -> None:
        self._travel(self._future, self._past)

    def mark_saved(self, version: Version, file: Path) -> None:
        self.saved, self.file, self.title = version.revision, file, printable(file.name)
        self.is_sample, self.source, self.read_files = False, "", FileWatch(file)
        self._filed_shaders = {node.name: node.shader for node in version.graph.all_nodes if node.shader}

    def adopt_saved(self, graph: Graph) -> None:
        """What a save has written, where that is more than this held. Undo takes it back."""
        self._push(self._version(graph, {}, {}))
        self.saved = self.now.revision

    def notice_changed_shaders(self) -> None:
        """The saved graph has its own copy of a shader from another folder, which only a save brings up to date."""
        shaders = (
            node.shader for node in self.graph.all_nodes if node.shader and node.shader.path in self.copied_shaders
        )
        if any(shader_files(each).contents != self.copied_shaders[each.path] for each in shaders):
            self.saved = None

    def _version(self, graph: Graph, wishes: Mapping[str, Point], renamed: Mapping[str, str]) -> Version:
        old = self.now.laid_out
        return Version(graph, object(), redrawn(old, graph, wishes, renamed) if old and not self.is_unrolled else old)

    def _push(self, version: Version) -> None:
        self._past.append(self.now)
        self._future.clear()
        self.now = version

    def _travel(self, towards: list[Version], behind: list[Version]) -> None:
        if towards:
            behind.append(self.now)
            self.now = towards.pop()._replace(laid_out=None) if self.is_unrolled else towards.pop()


def _shaders_from_file(graph: Graph) -> dict[str, UserShader]:
    return {node.name: node.shader for node in graph.all_nodes if node.shader and node.shader.folder}
