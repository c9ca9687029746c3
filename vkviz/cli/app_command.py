"""`vkviz [FILE]`."""

from pathlib import Path
from typing import Annotated

import typer

from vkviz.cli.options import SessionOptions, with_session_options


@with_session_options
def open_app(
    options: SessionOptions,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A model file, or the name of a sample.")] = None,
    screenshot: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Run the graph, save the window and exit.")
    ] = None,
) -> None:
    """Open the app. This is the default command."""
    from vkviz.gui.control.document import Document
    from vkviz.gui.launch import launch

    settings = options.settings() | {"live": bool(options.inputs or options.shape)}
    document = Document(options.load(file), source=str(options.source or "")) if file else None
    launch(document, settings, options.go_to_last_call, screenshot)
