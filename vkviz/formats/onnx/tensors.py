"""A .pb file with one tensor, as ONNX's test data has them."""

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from vkviz.formats.onnx.weights import Weights
from vkviz_runtime.graph.weights import MappedFile
from vkviz_runtime.tensor import Array
from vkviz_runtime.tensor.types import check_shape

_UNSIGNED = (TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64)  # no weight has these, but an input's file may


def read_tensor(file: MappedFile) -> tuple[str, Array]:
    """Its name, which may be empty, and its content."""
    tensor = TensorProto()
    try:
        tensor.ParseFromString(bytes(file.bytes))
    except DecodeError as error:
        raise ValueError("it is cut short, or is not an ONNX tensor") from error
    if not tensor.data_type or not isinstance(tensor.name, str):
        raise ValueError("it is not an ONNX tensor")
    if tensor.data_type in _UNSIGNED and tensor.data_location != TensorProto.EXTERNAL:
        check_shape("it", tuple(tensor.dims))
        return tensor.name, numpy_helper.to_array(tensor)
    return tensor.name, np.array(Weights(file).of(tensor).read())
