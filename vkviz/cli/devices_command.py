"""`devices`."""

import dataclasses
from typing import TYPE_CHECKING

import typer

from vkviz.cli.options import Json
from vkviz.cli.printing import print_json
from vkviz_runtime.errors import SetupError

if TYPE_CHECKING:
    from vkviz_runtime.trace.executor import DeviceInfo


def devices(as_json: Json = False) -> None:
    """List the devices, and say what is missing.

    \b
      vkviz devices
      vkviz devices --json
    """
    from vkviz.recording.layer import find_layer, spelled, too_old
    from vkviz_runtime.cache import cache_folder
    from vkviz_runtime.trace.compiler import find_compiler

    found, compiler, missing = [], None, []
    try:
        from vkviz_runtime.gpu.instance import list_devices

        found = list_devices()
    except SetupError as error:
        missing.append(str(error))
    try:
        compiler = find_compiler()
    except SetupError as error:
        missing.append(str(error))
    try:  # only `capture` needs it, so it does not count as missing
        version = find_layer()
        layer, advice = spelled(version), too_old(version, found)
    except SetupError as error:
        layer, advice = None, str(error)

    if as_json:
        described = [each._asdict() | {"limits": dataclasses.asdict(each.limits)} for each in found]
        tools = {"compiler": compiler, "cache": str(cache_folder()), "capture_layer": layer}
        print_json({"devices": described, **tools, "missing": missing})
    else:
        for device in found:
            _describe(device, is_default=device is found[0])
        print("reference: NumPy in float64, with no GPU")
        print("interpreter: the shaders' SPIR-V in NumPy, with no GPU")
        if compiler:
            print(f"\nCompiler: {compiler}\nShader cache: {cache_folder()}")
        print(f"Capture layer: {f'GFXReconstruct for Vulkan {layer}' if layer else 'none'}")
        if advice and advice not in missing:
            print(f"   Note: {advice}")
        for problem in missing:
            print(f"\nMissing: {problem}")
    if missing:
        raise typer.Exit(3)


def _describe(device: "DeviceInfo", is_default: bool) -> None:
    limits = device.limits
    narrow = [name for name, has in (("16-bit", limits.half_buffers), ("8-bit", limits.byte_buffers)) if has]
    facts = {
        "kind": f"{device.kind}, Vulkan {device.api_version}, {device.driver}",
        "memory": f"{limits.memory_bytes / 2**30:.1f} GiB",
        "largest buffer": f"{limits.buffer_bytes / 2**20:,.0f} MiB",
        "largest texture": f"{limits.image_2d} (2D), {limits.image_3d} (3D) texels along an axis",
        "work group": f"up to {limits.invocations} invocations, in subgroups of {device.subgroup_size}",
        "narrow buffers": ", ".join(narrow) or "none",
    }
    print(f"{device.number}: {device.name}" + (" (default)" if is_default else ""))
    for title, fact in facts.items():
        print(f"   {title:16} {fact}")
