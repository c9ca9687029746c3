"""The inspector's other side: a form for what is selected."""

from vkviz.gui.builder.editor import NOT_EDITABLE, Editor
from vkviz.gui.builder.fields import Fields
from vkviz.gui.builder.form import Field, Form
from vkviz.gui.builder.reasons import hindrance
from vkviz.gui.control.state import ModelSnapshot, Selection
from vkviz.gui.widgets.file_picker import FilePicker


class EditTab:
    def __init__(self, editor: Editor, picker: FilePicker) -> None:
        self._editor, self._picker = editor, picker
        self._described: object = None
        self._model: ModelSnapshot | None = None
        self.form = Form()

    def update(self, model: ModelSnapshot, selection: Selection) -> None:
        editor = self._editor
        described = editor.graph, selection.node, selection.tensor, editor.chosen
        if (described, model) == (self._described, self._model):
            return
        if described != self._described:
            self.form.forget_refusals()
        self._described, self._model = described, model
        self.form.show((editor.document, selection.node), *self._describe(model, selection))

    def _describe(self, model: ModelSnapshot, selection: Selection) -> tuple[list[Field], str]:
        graph, name, fields = self._editor.graph, selection.node, Fields(self._editor, self._picker, model)
        if self._editor.document.is_unrolled:
            return [Field("unrolled", "", f"{NOT_EDITABLE[0].upper()}{NOT_EDITABLE[1:]}.")], ""
        if (count := len(self._editor.chosen)) > 1:
            return [Field("several", "", f"{count:,} boxes are selected. Drag, copy or delete them together.")], ""
        if node := graph.nodes_by_name.get(name or ""):
            return list(fields.of_node(node, selection.tensor)), hindrance(graph, model, node.name)
        found = (
            *(fields.of_input(each) for each in graph.inputs if each.name == name),
            *(fields.of_state(each.name) for each in graph.states if each.name == name),
            *(fields.of_value(each.value) for each in graph.outputs if each.name == name),
            fields.of_graph(),
        )
        return list(found[0]), ""
