"""Inputs and attributes that many of ONNX's operators share, in the runtime's terms."""

from typing import Any

from vkviz.formats.onnx.weights import element_type
from vkviz_runtime.graph import Ref
from vkviz_runtime.tensor import DType

_SAME_PADDING = {"NOTSET": None, "VALID": None, "SAME_UPPER": "upper", "SAME_LOWER": "lower"}


def as_list(given: Ref | None, attribute: Any = None) -> Any:
    """What later opsets moved from an attribute to an input."""
    return given.listed() if given else attribute


def as_number(given: Ref | None, default: Any = None) -> Any:
    return Ref(given.value, as_list=False) if given else default


def window_of(
    *, auto_pad: str = "NOTSET", pads: Any = (0,), strides: Any = (1,), dilations: Any = (1,)
) -> dict[str, Any]:
    return {
        "same": _SAME_PADDING[auto_pad],
        "pads": pads if auto_pad == "NOTSET" else (0,),
        "stride": strides,
        "dilation": dilations,
    }


def pooling_of(*, kernel_shape: Any, ceil_mode: int = 0, **window: Any) -> dict[str, Any]:
    # With automatic padding, the output's size is the same in both modes.
    return {
        "kernel": kernel_shape,
        "ceil": ceil_mode and window.get("auto_pad", "NOTSET") == "NOTSET",
        **window_of(**window),
    }


def optional_type(code: int) -> DType | None:
    return element_type(code) if code else None
