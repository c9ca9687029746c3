"""The `vkviz` command. Its modules import NumPy and Vulkan only inside commands, so that help is instant."""

import json
import sys
from collections.abc import Callable

import typer

from vkviz.cli import (
    app_command,
    check_command,
    compare_command,
    cut_command,
    devices_command,
    pack_command,
    plan_command,
    probe_command,
    profile_command,
    render_command,
    run_commands,
)
from vkviz_runtime.errors import SetupError, VkvizError

_COMMANDS: dict[str, Callable[..., None]] = {
    "open": app_command.open_app,
    "run": run_commands.run,
    "dump": run_commands.dump,
    "compare": compare_command.compare,
    "check": check_command.check,
    "probe": probe_command.probe,
    "cut": cut_command.cut,
    "plan": plan_command.plan,
    "pack": pack_command.pack,
    "render": render_command.render,
    "profile": profile_command.profile,
    "devices": devices_command.devices,
}

_HELP = """A debugger for Vulkan compute graphs.

\b
  vkviz                                 open the app
  vkviz model.pte                       open a model, or a sample such as first_block
  vkviz run model.pte --inputs in.npz --expect out.npz
  vkviz dump first_block -o tensors.npz --shape input_0.2=7
  vkviz pack 2,5,3,3 --packing channels

Exit status: 0 fine, 1 a mismatch, 2 bad input or usage, 3 a missing driver, compiler or display.
"""


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] not in (*_COMMANDS, "--help", "-h"):
        arguments.insert(0, "open")
    app = typer.Typer(
        help=_HELP,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, command in _COMMANDS.items():
        app.command(name)(command)
    try:
        app(arguments, prog_name="vkviz")
    except (VkvizError, MemoryError) as error:
        message = "this machine is out of memory; try smaller shapes" if isinstance(error, MemoryError) else str(error)
        if "--json" in arguments:
            print(json.dumps({"error": message}))
        print(f"vkviz: {message}", file=sys.stderr)
        sys.exit(3 if isinstance(error, SetupError | MemoryError) else 2)
