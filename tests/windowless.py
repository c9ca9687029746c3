"""The app's logic on a real session, with no window."""

import time

import vkviz
from vkviz.gui.builder.editor import Editor
from vkviz.gui.builder.fields import Fields
from vkviz.gui.control import opening
from vkviz.gui.control.document import Document
from vkviz.gui.control.fault_finding import FaultFinding
from vkviz.gui.control.folding import Folding
from vkviz.gui.control.overrides import active_overrides


class Bench:
    """What the window holds, but for its widgets."""

    def __init__(self, controller):
        self.controller, self.state = controller, controller.state
        self.editor, self.folding = Editor(controller), Folding(controller)
        self.faults = FaultFinding(controller, lambda _: None)

    def open(self, graph, **keywords):
        opening.open_document(self.controller, Document(graph, **keywords))
        self.settle().unlock()
        return self.editor

    def settle(self):
        while self.controller.is_busy or not self.folding.current():
            time.sleep(0.001)
            for worker in self.controller.workers:
                worker.deliver()
        assert isinstance(self.controller.last_error, vkviz.VkvizError | None)
        return self.editor

    def fields(self, name):
        graph, fields = self.editor.graph, Fields(self.editor, None, self.state.model)
        port = next((each for each in graph.inputs if each.name == name), None)
        found = fields.of_input(port) if port else fields.of_node(graph.nodes_by_name[name], None)
        return {each.key: each for each in found if each.write}

    def write(self, name, key, text):
        self.fields(name)[key].write(text)
        self.settle()

    def ask(self, question):
        answers = []
        self.controller.act("Asking", question, then=answers.append)
        self.settle()
        assert answers, self.state.message
        return answers[0]

    def judge(self):
        self.faults.find_first()
        self.settle()
        return self.state.current_judgement.comparison.findings

    @property
    def overrides(self):
        return set(active_overrides(self.state).values())

    @property
    def places(self):
        drawing = self.state.document.now.laid_out.drawing
        return dict(zip((box.name for box in drawing.boxes), drawing.centres.tolist(), strict=True))
