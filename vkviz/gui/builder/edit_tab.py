"""The inspector's other side: a form for what is selected."""

from vkviz.gui.builder.editor import Editor
from vkviz.gui.builder.fields import Fields
from vkviz.gui.builder.form import Field, Form
from vkviz.gui.builder.reasons import hindrance
from vkviz.gui.control.state import Selection, Snapshot
from vkviz.gui.widgets.file_picker import FilePicker


class EditTab:
    def __init__(self, editor: Editor, picker: FilePicker) -> None:
        self._editor, self._picker = editor, picker
        self._described: object = None
        self._snapshot: Snapshot | None = None
        self.form = Form()

    def update(self, snapshot: Snapshot, selection: Selection) -> None:
        editor = self._editor
        described = editor.graph, selection.node, selection.tensor, editor.chosen
        if (described, snapshot) == (self._described, self._snapshot):
            return
        if described != self._described:
            self.form.forget_refusals()
        self._described, self._snapshot = described, snapshot
        self.form.show((editor.document, selection.node), *self._describe(snapshot, selection))

    def _describe(self, snapshot: Snapshot, selection: Selection) -> tuple[list[Field], str]:
        graph, name, fields = self._editor.graph, selection.node, Fields(self._editor, self._picker, snapshot)
        if (count := len(self._editor.chosen)) > 1:
            return [Field("several", "", f"{count:,} boxes are selected. Drag, copy or delete them together.")], ""
        if node := graph.nodes_by_name.get(name or ""):
            return list(fields.of_node(node, selection.tensor)), hindrance(graph, snapshot, node.name)
        found = (
            *(fields.of_input(each) for each in graph.inputs if each.name == name),
            *(fields.of_state(each.name) for each in graph.states if each.name == name),
            *(fields.of_value(each.value) for each in graph.outputs if each.name == name),
            fields.of_graph(),
        )
        return list(found[0]), ""
