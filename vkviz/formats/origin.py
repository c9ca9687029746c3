"""How a run came about, beyond its graph: what a verdict on it must name."""

import msgspec

from vkviz_runtime.runner.run import Kernels


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    kernels: Kernels = Kernels.OTHER
    made_up_inputs: tuple[str, ...] = ()
    made_up_sizes: dict[str, int] = {}  # by dim
    overrides: dict[str, str] = {}  # such as "precision": "fp16", which read as a phrase
    edited: tuple[str, ...] = ()
    # The inputs, constants and states that an earlier vkviz saved only as float16 held them, cut off at 65,504.
    saturated: tuple[str, ...] = ()
