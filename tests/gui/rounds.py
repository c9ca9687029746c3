"""Open, run, show and close models in one window. After each round, print what the process holds."""

import ctypes
import gc
import json
import os
import sys
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import dearpygui.dearpygui as dpg

from vkviz.gui.control import opening, stepping
from vkviz.gui.control.controller import Controller
from vkviz.gui.control.preferences import Preferences
from vkviz.gui.control.state import Snapshot
from vkviz.gui.display import find_screen
from vkviz.gui.launch import open_window
from vkviz.gui.panels.views import VIEWS


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def allocated_megabytes():
    """Resident memory also counts what is freed but kept."""
    (ask := ctypes.CDLL(None).mallinfo2).restype = MallocInfo
    counts = ask().counts
    mapped, in_heaps = counts[4], counts[7]
    return (mapped + in_heaps) / 2**20


def held():
    gc.collect()
    kinds = [dpg.get_item_type(each) for each in dpg.get_all_items()]
    tasks = list(Path("/proc/self/task").iterdir())
    return {
        "megabytes": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "allocated megabytes": allocated_megabytes(),
        "items": len(kinds),
        "aliases": len(dpg.get_aliases()),
        "textures": sum(each.endswith("Texture") for each in kinds),
        "threads": len(tasks),
        "children": sum(len((each / "children").read_text().split()) for each in tasks),
        "files": len(list(Path("/proc/self/fd").iterdir())),
        "snapshots": sum(type(each) is Snapshot for each in gc.get_objects()),
    }


def main(rounds, *files):
    with closing(Controller({})) as controller, closing(open_window(controller, find_screen(), Preferences())) as app:
        for file in islice(cycle(files), int(rounds)):
            opening.open_file(controller, file, then=lambda: stepping.run(controller))
            app.settle()
            for view in VIEWS:
                app.views.switch.choose(view)
                app.settle()
            assert not controller.last_error
            print(json.dumps(held()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
