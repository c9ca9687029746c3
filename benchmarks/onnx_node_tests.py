"""Count the onnx package's node tests that pass, of all whose inputs and outputs are tensors of numbers.

python benchmarks/onnx_node_tests.py --workers 16
python benchmarks/onnx_node_tests.py --device reference
python benchmarks/onnx_node_tests.py --onnxruntime      # its CPU provider; this needs no vkviz
"""

import argparse
import ctypes
import functools
import importlib
import os
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.test_case import TestCase

Arrays = list[NDArray[Any]]

_NO_NUMBERS = (TensorProto.UNDEFINED, TensorProto.STRING)  # the first is also what a sequence or an optional shows
_BFLOAT16_RTOL = 2**-6  # as in onnx's own test runner


@functools.cache
def numeric_cases() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases = importlib.import_module("onnx.backend.test.case.node").collect_testcases(None)
    ports = ([*case.model.graph.input, *case.model.graph.output] for case in cases)
    types = ({port.type.tensor_type.elem_type for port in each} for each in ports)
    return [case for case, each in zip(cases, types, strict=True) if each.isdisjoint(_NO_NUMBERS)]


def check(case: TestCase, runtime: str | None = None) -> None:
    """`runtime` is onnxruntime, or a device of vkviz's. The tolerances are the test's own."""
    assert case.model
    assert case.data_sets
    for inputs, answers in case.data_sets:
        given = list(map(_as_array, inputs))
        is_ours = runtime != "onnxruntime"
        outputs = _by_vkviz(case.model, given, runtime) if is_ours else _by_onnxruntime(case.model, given)
        for got, wanted in zip(outputs, map(_as_array, answers), strict=True):
            assert got.dtype == wanted.dtype, f"it gives {got.dtype}, not {wanted.dtype}"
            rtol = max(case.rtol, _BFLOAT16_RTOL) if wanted.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(_comparable(got), _comparable(wanted), rtol, case.atol, strict=True)


def _as_array(value: Any) -> NDArray[Any]:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def _comparable(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def _by_vkviz(model: onnx.ModelProto, inputs: Arrays, device: str | None) -> Arrays:
    import vkviz
    from vkviz.formats.loading import load

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "model.onnx")
        graph = load(Path(folder) / "model.onnx")
        named = {port.name: array for port, array in zip(graph.inputs, inputs, strict=True)}
        with vkviz.Session(graph, inputs=named, device=device) as session:
            outputs = session.run()
    # A type that NumPy lacks comes in a wider one, which must hold just that type's values.
    arrays = [outputs[port.name] for port in graph.outputs]
    narrow = [
        array.astype(port.dtype.numpy) if port.dtype else array
        for port, array in zip(graph.outputs, arrays, strict=True)
    ]
    for array, narrowed in zip(arrays, narrow, strict=True):
        np.testing.assert_array_equal(narrowed.astype(array.dtype), array)
    return narrow


def _by_onnxruntime(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    """Tensors go in and out as bytes, since its NumPy interface lacks the narrow types."""
    os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"
    onnxruntime = importlib.import_module("onnxruntime")
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, values = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]), {}
    for port, tensor in zip(model.graph.input, map(numpy_helper.from_array, inputs), strict=True):
        values[port.name] = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(tensor.dims), tensor.data_type)
        ctypes.memmove(values[port.name].data_ptr(), tensor.raw_data, len(tensor.raw_data))
    arrays = []
    for value in session.run_with_ort_values(None, values):
        data = ctypes.string_at(value.data_ptr(), size) if (size := value.tensor_size_in_bytes()) else b""
        arrays.append(_as_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)))
    return arrays


def _failure(runtime: str | None, case: TestCase) -> str | None:
    try:
        check(case, runtime)
    except Exception as error:  # each runtime has its own
        return f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", dest="runtime")
    parser.add_argument("--onnxruntime", dest="runtime", action="store_const", const="onnxruntime")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    cases, failed = numeric_cases(), 0
    with ProcessPoolExecutor(options.workers) as pool:
        for failure in filter(None, pool.map(functools.partial(_failure, options.runtime), cases, chunksize=8)):
            print(failure, flush=True)
            failed += 1
    print(f"onnx {onnx.__version__}: {len(cases) - failed:,} of {len(cases):,} pass ({1 - failed / len(cases):.1%})")


if __name__ == "__main__":
    main()
