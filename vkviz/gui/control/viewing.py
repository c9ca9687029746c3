"""The actions that change how a range of a capture is seen."""

import math
from typing import Unpack

from vkviz.debug.captures.choosing import ViewChoice
from vkviz.debug.session import Session
from vkviz.debug.shapes import parse_sizes
from vkviz.gui.control.controller import Controller
from vkviz_runtime.errors import InputError

_TITLE = "Reading"
_THE_REST = "-1"


def choose_view(controller: Controller, name: str, **choice: Unpack[ViewChoice]) -> None:
    """What is not named stays, as far as it fits."""
    controller.act(_TITLE, lambda session: session.program.choose_view(name, **choice))


def choose_shape(controller: Controller, name: str, typed: str) -> None:
    """One size may be -1, for as many as the range has room for."""

    def choose(session: Session) -> None:
        before, has_rest, after = typed.partition(_THE_REST)
        shape = parse_sizes(f"{before}1{after}" if has_rest else typed)
        if has_rest:
            view, dim = session.program.view_of(name), len(parse_sizes(f"{before}1")) - 1
            room = (session.program.part(name).nbytes - view.offset) * 8 // view.dtype.bits
            shape = (*shape[:dim], room // max(math.prod(shape), 1), *shape[dim + 1 :])
        session.program.choose_view(name, shape=shape)

    controller.act(_TITLE, choose)


def forget_view(controller: Controller, name: str) -> None:
    controller.act(_TITLE, lambda session: session.program.forget_view(name))


def whole_number(typed: str) -> int:
    """In decimal, or as 0x40."""
    try:
        return int(typed.replace(",", "").strip() or "0", 0)
    except ValueError:
        raise InputError(f"{typed!r} is not a whole number, such as 64 or 0x40") from None
