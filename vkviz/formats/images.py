"""A picture as an input tensor."""

from pathlib import Path

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.tensor import Array, DType, TensorSpec

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_image(path: Path, spec: TensorSpec) -> tuple[Array, str]:
    """Stretched to the tensor's size, and repeated along a batch. The text says all that was done to it."""
    from PIL import Image, ImageOps

    shape = (1,) * (3 - spec.rank) + spec.shape
    channels_last = shape[-3] not in _MODES and shape[-1] in _MODES
    height, width, channels = shape[-3:] if channels_last else (*shape[-2:], shape[-3])
    if channels not in _MODES or spec.rank < 2 or not spec.numel:
        raise InputError(f"{path.name} is an image, which needs 1, 3 or 4 channels; {spec} does not have them")
    try:
        with Image.open(path) as stored:
            upright = ImageOps.exif_transpose(stored)
            upright = Image.fromarray(np.asarray(upright) / 257) if upright.mode.startswith("I;16") else upright
            upright = upright.convert("RGBA") if upright.mode == "P" else upright  # a palette may have transparency
            image = upright.convert(_MODES[channels]).resize((width, height))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path} as an image: {error}") from error
    pixels: Array = np.asarray(image, np.int16).reshape(height, width, channels)
    if spec.dtype.is_float:
        values, span = pixels / 255, "0 to 1"
    else:
        values, span = (pixels - 128, "-128 to 127") if spec.dtype is DType.INT8 else (pixels, "0 to 255")
    steps = (
        [f"stretched from {upright.width}x{upright.height} to {width}x{height}"] if upright.size != image.size else []
    )
    steps += [
        "grey" if channels == 1 else f"{_MODES[channels]} with channels {'last' if channels_last else 'first'}",
        f"with values from {span} and no mean or deviation taken out",
    ]
    array = np.broadcast_to(values if channels_last else np.moveaxis(values, -1, 0), shape).reshape(spec.shape)
    return array, ", ".join(steps)
