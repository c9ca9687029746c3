"""A stand-in for ExecuTorch's runtime that makes its own Capture: each delegate runs vkviz's kernels, apart from the
others, and the reference is its CPU. It needs no layer."""

import dataclasses
from contextlib import ExitStack
from itertools import groupby

import numpy as np

import vkviz
from vkviz.executorch.export import Export
from vkviz.executorch.linking.computing import computed
from vkviz.formats.gfxr.capture import Capture, ReadBack, RecordingDevice, Span
from vkviz_runtime.graph import Graph, Input, Output
from vkviz_runtime.tensor import Storage
from vkviz_runtime.tensor.tensor import as_stored
from vkviz_runtime.tensor.types import rounded
from vkviz_runtime.trace.commands import Copy, HostWrite, Phase
from vkviz_runtime.trace.dataflow import traced
from vkviz_runtime.trace.trace import Resource


def with_node(graph, name, **changes):
    nodes = tuple(dataclasses.replace(each, **changes) if each.name == name else each for each in graph.nodes)
    return dataclasses.replace(graph, nodes=nodes)


def record(model, calls, runs=None):
    """A capture of these calls, and for each the tensors that it really had. `runs` is a faulty graph to run."""
    graph = runs or model
    recorder, seen = Recorder(), []
    state = {each.name: each.initial.read() for each in graph.states}
    with ExitStack() as stack:
        whole = stack.enter_context(vkviz.Session(graph, device="reference"))
        export = Export.of(model)
        sessions = {
            each.place: stack.enter_context(vkviz.Session(part(graph, export, each))) for each in export.delegates
        }
        for place, session in sessions.items():
            recorder.load(place, session)
        for inputs in calls:
            whole.set_inputs(inputs)
            inference, values = whole.plan.inference, {**inputs, **state}
            for place, nodes in groupby(graph.nodes, lambda node: node.place):
                names = [name for node in nodes for name in node.outputs]
                if place in sessions:
                    recorder.call(place, sessions[place], values)
                    values |= sessions[place].tensors(names)
                else:
                    results = computed(inference, names, values)
                    values |= {name: rounded(each, inference.specs[name].dtype) for name, each in results.items()}
            state = {each.name: values[each.update] for each in graph.states}
            seen.append(values)
    devices = [RecordingDevice("a phone")]
    return Capture(traced(recorder.resources, recorder.commands), None, devices, read_backs=recorder.read_backs), seen


def part(graph, export, delegate):
    specs, is_dynamic = export.largest.specs, any(each.bounded for each in graph.inputs)
    inputs = [Input(each.tensor.name, specs[each.tensor.name], bounded=is_dynamic) for each in delegate.uploads]
    outputs = [Output(f"out{at}", each.tensor.name, each.staged_as) for at, each in enumerate(delegate.downloads)]
    formats = dict(graph.formats)
    for each in delegate.uploads:
        formats[each.tensor.name] = formats[each.tensor.name]._replace(layout=each.tensor.layout)
    nodes = tuple(node for node in graph.nodes if node.place == delegate.place)
    return Graph(tuple(inputs), nodes, tuple(outputs), graph.constants, formats=formats, symbolic=graph.symbolic)


class Recorder:
    def __init__(self):
        self.resources, self.commands, self.read_backs = {}, [], []

    def load(self, place, session):
        trace = session.plan.trace
        self.resources |= {f"{place} {name}": Resource(*each[:3]) for name, each in trace.resources.items()}
        for upload in trace.uploads:
            target, raw = f"{place} {upload.tensor.name}", upload.packed()
            self.resources[staging := f"{target} staging"] = Resource(
                Storage.BUFFER, upload.tensor.stored, (raw.size, 1, 1)
            )
            self.commands += [HostWrite(staging, raw.reshape(-1)), Copy(staging, target, raw.nbytes)]
        self._run(place, session.plan, Phase.LOAD)

    def call(self, place, session, values):
        outputs = session.run({port.name: values[port.name] for port in session.graph.inputs})
        plan = session.plan
        for name, staging in plan.inputs.items():
            self.commands.append(HostWrite(f"{place} {staging.name}", as_stored(values[name], staging).reshape(-1)))
        self._run(place, plan, Phase.INPUT, Phase.COMPUTE, Phase.OUTPUT)
        for name, staging in plan.outputs.items():
            content, end = as_stored(outputs[name], staging).reshape(-1).view(np.uint8), len(self.commands)
            self.read_backs.append(
                ReadBack(end, Span(f"{place} {staging.name}", 0, content.size), content.view, end - 1)
            )

    def _run(self, place, plan, *phases):
        """The commands keep nothing of the model's: no node, and no name of a value."""
        for dispatch in (each for each in plan.dispatches if each.phase in phases):
            bindings = tuple(each._replace(resource=f"{place} {each.resource}", value="") for each in dispatch.bindings)
            self.commands.append(dataclasses.replace(dispatch, node="", op="", phase=Phase.COMPUTE, bindings=bindings))
