"""The menus, and the commands in them."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import dearpygui.dearpygui as dpg

from vkviz.debug.check import target_names
from vkviz.debug.session import Session
from vkviz.debug.tensor_source import SOURCE_SUFFIXES
from vkviz.drawing.pictures import PICTURE_SUFFIXES
from vkviz.formats.loading import OPENED_SUFFIXES
from vkviz.formats.samples import samples
from vkviz.gui.control import opening, stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.fault_finding import REPEATS, FaultFinding
from vkviz.gui.control.preferences import SCALES, Preferences
from vkviz.gui.control.state import NEEDS_A_MODEL
from vkviz.gui.panels.break_menu import BreakMenu
from vkviz.gui.panels.graph import GraphPanel
from vkviz.gui.panels.graph_commands import graph_commands
from vkviz.gui.panels.guide import Guide
from vkviz.gui.panels.inspector import ask_for_source
from vkviz.gui.panels.views import VIEWS, ViewsPanel
from vkviz.gui.widgets import theme
from vkviz.gui.widgets.commands import MenuCommand, add_menu_items, toggle_shortcut_list
from vkviz.gui.widgets.file_picker import TENSOR_SUFFIXES, FilePicker, Request


class Menus:
    def __init__(
        self,
        controller: Controller,
        preferences: Preferences,
        picker: FilePicker,
        graph: GraphPanel,
        views: ViewsPanel,
        guide: Guide,
        faults: FaultFinding,
        new_graph: Callable[[], None],
        building: list[MenuCommand],
    ) -> None:
        self._controller, self._preferences, self._picker = controller, preferences, picker
        self._graph, self._guide, self._faults, self._breaks = graph, guide, faults, BreakMenu(controller)
        self._open = partial(opening.open_file, controller)
        move = partial(partial, stepping.move, controller)
        self._listed: object = ()
        self.keeps_panels = True
        self.has_quit = False  # by the user's choice, and not by a failure
        show_views = (
            MenuCommand("", f"Show {name.lower()}", f"Ctrl+{number}", partial(views.switch.choose, name))
            for number, name in enumerate(VIEWS, 1)
        )
        of_model = partial(MenuCommand, needs_model=True)
        live_runs = {"The reference": "reference", "fp32 on this device": "fp32", "fp16 on this device": "fp16"}
        live_runs |= {"Buffers on this device": "buffer", "3D textures on this device": "texture3d"}
        compare = (
            of_model("Compare", label, "", partial(controller.compare_with, against))
            for label, against in live_runs.items()
        )
        reload = partial(opening.reload, controller)
        commands = [
            MenuCommand("File", "New graph", "Ctrl+N", new_graph),
            MenuCommand("File", "Open…", "Ctrl+O", self.ask_for_model),
            of_model("File", "Reload", "Ctrl+R", partial(controller.confirm, "Reloading", reload)),
            of_model("File", "Attach the source (.pt2)…", "", partial(ask_for_source, controller, picker)),
            *building,
            of_model("File", "Export a dump…", "Ctrl+D", self._ask_for_dump),
            MenuCommand("File", "Export the graph's picture…", "Ctrl+E", self._ask_for_picture),
            MenuCommand("File", "Quit", "Ctrl+Q", self.quit, starts_group=True),
            MenuCommand("", "Run", "F5", partial(stepping.run, controller)),
            MenuCommand("", "Back to the start", "Shift+F5", move(Session.reset)),
            MenuCommand("", "Step", "F10", move(stepping.forward)),
            MenuCommand("", "Step back", "Shift+F10", move(stepping.back)),
            MenuCommand("", "Set or clear a breakpoint", "F9", controller.state.toggle_breakpoint),
            MenuCommand("Debug", "Find first fault", "F8", faults.find_first),
            of_model("Debug", "Find faults at other sizes", "Shift+F8", partial(faults.find_first, sweeps=True)),
            of_model("Debug", "Find results that vary", "", partial(faults.find_first, repeat=REPEATS)),
            of_model("Debug", "Undo all edits of tensors", "", faults.undo_edits),
            of_model("Debug", "Reset the state", "", move(Session.reset_state)),
            MenuCommand("", "Cancel long work", "Escape", controller.cancel),
            *graph_commands(graph),
            *show_views,
            MenuCommand("View", "Reset the panels", "", self._reset_panels),
            MenuCommand("Help", "Shortcuts", "F1", toggle_shortcut_list),
            *compare,
            of_model("Compare", "Another model…", "Ctrl+M", partial(_show_changes, views), starts_group=True),
            of_model("Compare", "Next change", "F4", partial(_step_through_changes, views, 1)),
            of_model("Compare", "Previous change", "Shift+F4", partial(_step_through_changes, views, -1)),
            of_model("Compare", "A dump…", "", self._ask_for_run),
        ]
        self.commands = [
            each._replace(action=partial(self._with_model, each)) if each.needs_model else each for each in commands
        ]

    def _with_model(self, command: MenuCommand) -> None:
        """Its menu entry is off for a bare trace, so this answers its key."""
        if self._controller.state.is_bare_trace:
            self._controller.say(f"“{command.label.rstrip('…')}” {NEEDS_A_MODEL}.")
        else:
            command.action()

    def add(self) -> None:
        with dpg.menu(label="File", tag="menu File"):
            add_menu_items(self.commands, "File")
            dpg.add_menu(label="Recent", tag="menu Recent", before="menu Reload")
            with dpg.menu(label="Samples", before="menu Reload"):
                for name in samples():
                    dpg.add_menu_item(label=name, callback=partial(self._open, name))
        with dpg.menu(label="Edit", tag="menu Edit"):
            add_menu_items(self.commands, "Edit")
        with dpg.menu(label="View", tag="menu View"):
            add_menu_items(self.commands, "View")
            dpg.add_separator()
            for scale in SCALES:
                label = f"Scale {scale:.0%}" + ("  ✓" if scale == theme.scale else "")
                dpg.add_menu_item(label=label, tag=f"menu {scale:.0%}", callback=partial(self._rescale, scale))
        with dpg.menu(label="Compare", tag="menu Compare"):
            add_menu_items(self.commands, "Compare")
        with dpg.menu(label="Debug", tag="menu Debug"):
            add_menu_items(self.commands, "Debug")
            with dpg.menu(label="Check for a phone", tag="menu Check"):
                for name in target_names():
                    check = partial(self._faults.check_against, name)
                    dpg.add_menu_item(label=name, tag=f"menu {name}", callback=check)
                dpg.add_menu_item(label="A vulkaninfo file…", callback=self._ask_for_target)
        self._breaks.add()
        with dpg.menu(label="Help", tag="menu Help"):
            add_menu_items(self.commands, "Help")
            dpg.add_separator()
            for sample in (each for each in samples().values() if each.guide):
                dpg.add_menu_item(label=f"Tour: {sample.guide}", callback=partial(self._guide.start, sample))
            dpg.add_separator()
            dpg.add_menu_item(label=f"vkviz {version('vkviz')}", enabled=False)

    def update(self) -> None:
        self._breaks.update()
        self._controller.state.notes["settings"] = self._preferences.trouble
        document = self._controller.state.document
        for label in ("Check", *(each.label for each in self.commands if each.needs_model)):
            dpg.configure_item(f"menu {label}", enabled=not self._controller.state.is_bare_trace)
        dpg.configure_item("menu Undo", enabled=document.can_undo)
        dpg.configure_item("menu Redo", enabled=document.can_redo)
        if document.file == self._listed:
            return
        self._listed = document.file
        if document.file and not document.is_sample:
            self._preferences.remember(document.file)
        dpg.configure_item("menu Recent", enabled=bool(self._preferences.chosen.recent))
        dpg.delete_item("menu Recent", children_only=True)
        for file in self._preferences.chosen.recent:
            dpg.add_menu_item(label=file, parent="menu Recent", callback=partial(self._open, file))

    def quit(self) -> None:
        def stop() -> None:
            self.has_quit = True
            dpg.stop_dearpygui()

        self._controller.after_writing(partial(self._controller.confirm, "Quitting", stop))

    def ask_for_model(self) -> None:
        self._picker.ask(Request("Open a model", OPENED_SUFFIXES, self._open, "Click a file, or type its path."))

    def _ask_for_dump(self) -> None:
        if stem := self._stem():
            hint = "Runs to the end and saves every tensor: as .npz, .safetensors, or a new folder."
            self._picker.ask(
                Request("Export a dump", TENSOR_SUFFIXES, self._controller.export, hint, f"{stem}-dump.npz")
            )

    def _ask_for_picture(self) -> None:
        if stem := self._stem():
            hint = "The whole graph, folded and coloured as it is now: as .svg or .png."
            self._picker.ask(
                Request("Export the graph's picture", PICTURE_SUFFIXES, self._graph.export, hint, f"{stem}.svg")
            )

    def _ask_for_run(self) -> None:
        hint = "Matched by name, or else by order and shape."
        self._picker.ask(Request("Compare with a dump", SOURCE_SUFFIXES, self._controller.compare_with, hint))

    def _ask_for_target(self) -> None:
        hint = "What `vulkaninfo --json` writes."
        self._picker.ask(Request("Check for a device", (".json",), self._faults.check_against, hint))

    def _stem(self) -> str | None:
        state = self._controller.state
        return Path(state.document.title).stem if state.snapshot else None

    def _rescale(self, scale: float) -> None:
        self._preferences.change(scale=scale)
        self._reset_panels()

    def _reset_panels(self) -> None:
        # The toolkit reads its fonts and its panels' places once, and cannot make a second window.
        self.keeps_panels = False
        self._preferences.change(panels="")
        self._controller.say("This takes effect when vkviz next starts.")


def _step_through_changes(views: ViewsPanel, rows: int) -> None:
    views.switch.choose("Changes")
    views.changes.step(rows)


def _show_changes(views: ViewsPanel) -> None:
    views.switch.choose("Changes")
    views.changes.ask_for_model()
