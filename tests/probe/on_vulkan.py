"""A runner for float32 models that computes with vkviz's kernels, and so can be recorded: MODEL INPUTS OUTPUTS."""

import sys

import numpy as np

import vkviz

model, files, base = sys.argv[1:]
graph = vkviz.load(model)
ports = zip(graph.inputs, files.split(","), strict=True)
inputs = {port.name: np.fromfile(file, np.float32).reshape(port.spec.shape) for port, file in ports}
with vkviz.Session(graph) as session:
    for number, array in enumerate(session.run(inputs).values()):
        array.tofile(f"{base}-{number}.bin")
