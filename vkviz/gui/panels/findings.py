"""What is wrong, and what the last action did. A finding about a node leads to it."""

from functools import partial

import dearpygui.dearpygui as dpg

from vkviz.debug.problems import unsupported_nodes
from vkviz.gui import docking
from vkviz.gui.controller import Controller
from vkviz.gui.state import Message, Snapshot, State
from vkviz.layout import palette


class FindingsPanel:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._shown: tuple[Snapshot, Message | None] | None = None
        with docking.panel("Findings"):
            dpg.add_group(tag="findings.content")

    def update(self) -> None:
        state = self._controller.state
        if not state.snapshot or self._shown == (state.snapshot, state.message):
            return
        self._shown = state.snapshot, state.message
        dpg.delete_item("findings.content", children_only=True)
        with dpg.group(parent="findings.content"):
            messages = _messages(state, state.snapshot)
            for text, is_error, node in messages:
                with dpg.group(horizontal=True):
                    dpg.add_text("●", color=palette.FAULT if is_error else palette.SELECTED)
                    with dpg.group():
                        dpg.add_text(text, wrap=0)
                        if node:
                            dpg.add_button(
                                label="Show the node", small=True, callback=partial(self._controller.select_node, node)
                            )
            if not messages:
                dpg.add_text("No findings: every node accepts its inputs at these shapes.", color=palette.FAINT, wrap=0)


def _messages(state: State, snapshot: Snapshot) -> list[Message]:
    messages = [state.message] if state.message else []
    for (op, refusal), nodes in unsupported_nodes(snapshot.graph).items():
        count = f" ({len(nodes)} nodes)" if len(nodes) > 1 else ""
        messages.append(Message(f"{op}{count}: {refusal or 'unknown operator'}", True, nodes[0].name))
    problem = snapshot.plan.problem
    if problem and snapshot.graph.nodes_by_name[problem.node].kind:
        messages.append(Message(str(problem), True, problem.node))
    return list(dict.fromkeys(messages + [Message(note) for note in (state.device_note, *snapshot.notes) if note]))
