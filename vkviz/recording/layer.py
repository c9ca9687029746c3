"""GFXReconstruct's layer: whether it is there, and how it is set up."""

from collections.abc import Iterable

from vkviz_runtime.advice import INSTALL_CAPTURE_LAYER, INSTALL_NEWER_CAPTURE_LAYER
from vkviz_runtime.errors import InputError, SetupError
from vkviz_runtime.trace.executor import DeviceInfo

LAYER = "VK_LAYER_LUNARG_gfxreconstruct"

Version = tuple[int, ...]  # of Vulkan, for which the layer was built
_FIRST_WITH_RANGES = (1, 3, 268)
FIRST_COUNTING_FROM_ZERO = (1, 4, 304)
_LAST_SUBMIT = 2**31 - 1


def spelled(version: Version) -> str:
    return ".".join(map(str, version))


def find_layer() -> Version:
    from vkviz_runtime.gpu.instance import installed_layers  # late, as it needs the loader

    if (version := installed_layers().get(LAYER)) is None:
        raise SetupError(f"recording needs GFXReconstruct's layer; {INSTALL_CAPTURE_LAYER}")
    return version


def too_old(layer: Version, devices: Iterable[DeviceInfo]) -> str | None:
    """A layer lets a program call what it does not know itself, which often ends in a crash."""
    for device in devices:
        if tuple(map(int, device.api_version.split("."))) > layer:
            return (
                f"the layer knows Vulkan {spelled(layer)}, and the driver of {device.name} has {device.api_version}. "
                f"That can crash a program that uses newer extensions; {INSTALL_NEWER_CAPTURE_LAYER}"
            )
    return None


def parse_submits(text: str) -> range:
    """`7`, or `7-9`."""
    first, dash, last = text.partition("-")
    if not first.isdecimal() or (dash and not last.isdecimal()):
        raise InputError(f"a range of submits is like 7 or 7-9, not {text!r}")
    return range(int(first), int(last or first) + 1)


def settings(file: str, layer: Version, submits: range | None) -> dict[str, str]:
    """By their names in a settings file. `submits` are counted from 1."""
    chosen = {
        "capture_file": file,
        "capture_file_timestamp": "true",  # or a program's second instance would overwrite the first one's file
        "capture_file_flush": "true",  # or a crash would lose the last submit
        "page_guard_align_buffer_sizes": "true",  # or the layer may undo the device's writes beside the host's
    }
    if submits is None:
        return chosen
    if not 1 <= submits.start < submits.stop <= _LAST_SUBMIT or submits.step != 1:
        raise InputError("submits are counted from 1, and a range of them goes upwards without gaps")
    if layer < _FIRST_WITH_RANGES:
        raise SetupError(
            f"a range of submits needs the layer of Vulkan {spelled(_FIRST_WITH_RANGES)} or later, "
            f"and this one is of {spelled(layer)}; {INSTALL_NEWER_CAPTURE_LAYER}"
        )
    shift = 1 if layer >= FIRST_COUNTING_FROM_ZERO else 0
    return chosen | {"capture_queue_submits": f"{submits[0] - shift}-{submits[-1] - shift}"}
