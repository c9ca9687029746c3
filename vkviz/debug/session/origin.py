"""What a session's call owes to vkviz's choices and to the user's overrides."""

from collections.abc import Iterator

from vkviz.formats.origin import Kernels
from vkviz_runtime.plan.plan import Options
from vkviz_runtime.runner import DeviceRunner, ReferenceRunner, Runner


def kernels_of(runner: Runner) -> Kernels:
    if isinstance(runner, DeviceRunner):
        return Kernels.VKVIZ
    return Kernels.REFERENCE if isinstance(runner, ReferenceRunner) else Kernels.OTHER


def overrides_in(options: Options) -> Iterator[tuple[str, str]]:
    chosen = {"precision": options.precision, "storage": options.storage, "packing": options.packing}
    yield from ((what, str(value)) for what, value in chosen.items() if value)
    yield from ((f"{name} stored as", f"({layout})") for name, layout in options.layouts.items())
