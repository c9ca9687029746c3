"""Run the real app, and after each frame write down what it shows and where, for a test in another process."""

import json
import sys
from contextlib import closing
from pathlib import Path

import dearpygui.dearpygui as dpg

import vkviz
from vkviz.gui.launch import open_window


def texts_in(item):
    own = dpg.get_item_configuration(item).get("text") or (
        dpg.get_item_type(item).endswith("mvText") and dpg.get_value(item)
    )
    children = [child for slot in dpg.get_item_children(item).values() for child in slot]
    return [own] * bool(own) + [text for child in children if dpg.is_item_shown(child) for text in texts_in(child)]


def on_screen(canvas, point):
    left, top = dpg.get_item_rect_min(canvas.tag)
    return [left + point[0], top + point[1], 0, 0]


def observe(app, frames):
    state, view = app.controller.state, app.controller.state.view
    places = {
        tag: [*found["rect_min"], *found["rect_size"]]
        for tag in dpg.get_aliases()
        if dpg.does_item_exist(tag) and {"rect_min", "rect_size"} <= (found := dpg.get_item_state(tag)).keys()
    }
    seen = {"frames": frames, "busy": app.controller.worker.is_busy, "places": places, "zoom": app.graph.zoom}
    seen["texts"] = {
        panel: texts_in(panel) for panel in ("start", "picker", "findings", "inspector", "tensor", "dispatches")
    }
    seen["picking"] = app.picker.is_open
    if state.snapshot and app.graph._drawing is state.drawing:
        places |= {
            f"box {box.name}": on_screen(app.graph.canvas, app.graph.centre_of(box.name)) for box in state.drawing.boxes
        }
        rows = range(min(len(app.dispatches.rows), 30))
        places |= {f"row {row}": on_screen(app.dispatches.canvas, app.dispatches.centre_of(row)) for row in rows}
        if view and view.array is not None and min(app.tensor.slice._shape):
            places["cell 2,3"] = on_screen(app.tensor.slice.canvas, app.tensor.slice.centre_of(2, 3))
        seen |= {
            "steps": state.snapshot.cursor - state.snapshot.steps.start,
            "next": state.snapshot.next_node,
            "shapes": state.snapshot.shapes,
            "device": state.snapshot.device,
            "tensor": view and view.name,
            "tensor_shape": view and view.array is not None and view.array.shape,
        }
    return seen


def main(report, file=None):
    with closing(open_window(file and vkviz.load(file), {}, lambda _: None)) as app:
        frames = 0
        while app.is_open:
            app.frame(may_sleep=False)
            frames += 1
            Path(f"{report}.new").write_text(json.dumps(observe(app, frames)))
            Path(f"{report}.new").replace(report)


if __name__ == "__main__":
    main(*sys.argv[1:])
