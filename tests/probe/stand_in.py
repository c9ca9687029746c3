"""A runner with the stock one's command line and files, which computes with the reference and has planted faults.

Each --fault is KIND:NODE. A prefix of a file keeps its nodes' names, so a fault stays with its node.
"""

import argparse
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np

import vkviz
from vkviz.formats.pte.container import Container
from vkviz.formats.pte.ports import RawPort
from vkviz_runtime.graph.weights import MappedFile


class AbortError(Exception):
    pass


class HangError(Exception):
    pass


def spoiled(kind, result, shares_memory, shape, serial):
    conditions = {"wrong": True, "shared": shares_memory, "odd": shape[-1] % 2, "short": shape[-1] < 3}
    conditions |= {"fewer": shape[0] < 4, "shrunk": shape != (4, 8)}  # for fixed_batch.pte
    if kind == "slight":
        return result * 1.01
    if conditions.get(kind):
        return result * 1.5 + 0.25
    return result + serial % 2 if kind == "flaky" else result


def run(arguments, serial=0):
    parser = argparse.ArgumentParser()
    for name in ("model_path", "inputs", "output_file", "method_name", "data_path"):
        parser.add_argument(f"--{name}", default="")
    parser.add_argument("--fault", action="append", default=[])
    options = parser.parse_args(arguments)
    faults = {node: kind for kind, _, node in (each.partition(":") for each in options.fault)}

    path = Path(options.model_path)
    if options.data_path and Path(options.data_path).parent != path.parent:
        shutil.copyfile(options.data_path, path.with_suffix(".ptd"))
    methods = Container(MappedFile(path)).program.methods
    method = next(each for each in methods if each.name == (options.method_name or methods[0].name))
    graph = vkviz.load(path, method.name)
    for node in graph.nodes:
        is_tapped = node.outputs and graph.formats[node.outputs[0]].memory_object is None
        if faults.get(node.name) == "abort" or (faults.get(node.name) == "untappable" and is_tapped):
            raise AbortError(f"Missing operator: {node.op}")
        if faults.get(node.name) == "uncopied" and node.outputs[0] in graph.output_values.values():
            raise AbortError("No shader copies this tensor out")
    for port in graph.outputs:  # as ExecuTorch does before 1.6
        if (layout := graph.formats[port.value].layout) and layout.stated_block:
            raise AbortError("(nbytes <= this->nbytes()) is false!")
    inputs = {}
    for port, index, file in zip(graph.inputs, method.inputs, options.inputs.split(","), strict=True):
        inputs[port.name] = RawPort(None, method.values[index].content).from_bytes(Path(file).read_bytes(), None)
        assert inputs[port.name].shape == port.spec.shape, "input size and tensor size mismatch"

    with vkviz.Session(graph, device="reference", inputs=inputs) as session:
        padded = set()
        for node in graph.nodes:
            kind, name = faults.get(node.name, ""), node.outputs[0]
            if kind == "hang":
                raise HangError
            if kind == "long" or not padded.isdisjoint(node.reads):
                if kind == "picky":
                    raise AbortError("Failed to resize output tensor")
                padded.add(name)
            result = session.runner.read([name])[name]
            result = result.astype(np.float32).astype(float) if result.dtype == float else result  # as it is stored
            shares_memory = graph.formats[name].memory_object is not None
            session.runner._values[name] = spoiled(kind, result, shares_memory, inputs["input_0"].shape, serial)
        results = session.runner.read([port.value for port in graph.outputs])
    for number, (port, index) in enumerate(zip(graph.outputs, method.outputs, strict=True)):
        array = np.append(results[port.value], [0, 0, 0]) if port.value in padded else results[port.value]
        Path(f"{options.output_file}-{number}.bin").write_bytes(
            RawPort(None, method.values[index].content).to_bytes(array)
        )


if __name__ == "__main__":
    print("I 00:00:00.000100 executorch:runner.cpp:1] No fault is in this line", file=sys.stderr)
    try:
        run(sys.argv[1:])
    except AbortError as error:
        print(f"F 00:00:00.000200 executorch:runner.cpp:2] {error}", file=sys.stderr, flush=True)
        os.abort()
    except HangError:
        time.sleep(600)
