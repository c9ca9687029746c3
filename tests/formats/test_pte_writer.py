"""Rewritten files are read back, and must compute what the original does."""

import dataclasses
import math
import random
import shutil

import numpy as np
import pytest

import vkviz
from support import CORPUS, DATA, arrays, assert_close, check_calls
from vkviz.debug.probe.cut import cut_pte
from vkviz.formats.pte import rewriting, schema
from vkviz.formats.pte.container import Container
from vkviz.formats.pte.delegate import PREPACK
from vkviz.formats.pte.flatbuffer import U32, Span, decode, encode
from vkviz.formats.pte.ports import RawPort
from vkviz.formats.pte.wiring import Wiring
from vkviz.formats.pte.writer import stated_bytes
from vkviz_runtime.graph.weights import MappedFile

CASES = ["first_block", "bert", "cpu_fallback", "small_portable", "small_external", "small_bundled", "kv_cache"]
MODELS = [next((CORPUS / case).glob("*pte")) for case in CASES] + [DATA / "exports" / "zoo_movement" / "portable.pte"]
each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: path.parent.name)


def opened(path):
    return vkviz.Session(vkviz.load(path), device="reference", inputs=arrays(path.with_name("inputs.npz")))


def shapes(session):
    return {name: spec.shape for name, spec in session.plan.inference.specs.items()}


def assert_computes_the_same(rewrite, session, path):
    rewrite.save(path)
    right = session.runner.read([port.name for port in (*rewrite.inputs, *rewrite.outputs)])
    inputs = {f"input_{at}": port.typed(right[port.name]) for at, port in enumerate(rewrite.inputs)}
    graph = vkviz.load(path)
    assert [port.spec.shape for port in graph.inputs] == [array.shape for array in inputs.values()]
    outputs = vkviz.Session(graph, device="reference").run(inputs)
    for port, array in zip(rewrite.outputs, outputs.values(), strict=True):
        assert_close(array, port.typed(right[port.name]), what=port.name)
    return graph


def test_every_kind_of_field_survives_encoding():
    contents = [schema.Nothing(), schema.Real(-0.0), schema.Text("é"), schema.Booleans((True, False))]
    contents += [schema.OptionalValueList((-1, 2)), schema.Integer(-(2**63)), schema.Tensor(6, sizes=(2, 0))]
    method = schema.Method("m", values=tuple(map(schema.Value, contents)), arena_sizes=(0, 2**40))
    data = memoryview(encode(method, b"TEST", memoryview(b"")))
    again = decode(schema.Method, data, Span(0, len(data)), lossless=True)
    assert again == method
    assert math.copysign(1, again.values[1].content.value) == -1


@pytest.mark.parametrize("case", ["small_external", "small_fp16", "llama_kv_cache", "mutable_buffer", "two_methods"])
def test_a_whole_method_is_written_with_its_weights_and_state(case, tmp_path):
    session = vkviz.Session(vkviz.load(CORPUS / case / "model.pte"), device="reference")
    rewriting.whole(Wiring(session.graph), shapes(session)).save(tmp_path / "new.pte")
    graph = vkviz.load(tmp_path / "new.pte")
    assert (graph.formats, graph.methods) == (session.graph.formats, ("forward",))
    check_calls(vkviz.Session(graph, device="reference"), CORPUS / case, tolerance=2e-2 if "fp16" in case else 1e-4)


def test_another_backends_blob_and_options_are_copied(tmp_path):
    session = vkviz.Session(vkviz.load(CORPUS / "small_xnnpack" / "model.pte"), device="reference")
    wiring = Wiring(session.graph)
    rewriting.whole(wiring, shapes(session)).save(tmp_path / "new.pte")

    def held(container):
        blobs = [container.blob(each.blob).view() for each in container.program.methods[0].delegates]
        return blobs, {key: data.view() for key, data in container.named.items()}

    assert held(Container(MappedFile(tmp_path / "new.pte"))) == held(wiring.container)


@each_model
def test_tapped_tensors_are_outputs_with_memory_of_their_own(path, tmp_path):
    session = opened(path)
    wiring = Wiring(session.graph)
    names = [name for name in session.graph.consumers if wiring.can_output(name)]
    rewrite = rewriting.prefix(wiring, shapes(session), session.graph.nodes, names, tapped=True)
    assert_computes_the_same(rewrite, session, tmp_path / "tapped.pte")
    for delegate in rewrite.graphs.values():
        assert {getattr(delegate.values[index].content, "memory_object", -1) for index in delegate.outputs} == {-1}
    places = sorted((port.stated.allocation.offset_low, stated_bytes(port.stated)) for port in rewrite.outputs)
    ends = [wiring.method.arena_sizes[1], *map(sum, places)]
    starts = [*(start for start, _ in places), rewrite.method.arena_sizes[1]]
    assert all(end <= start for end, start in zip(ends, starts, strict=True))


@each_model
def test_prefixes_and_ranges_hold_just_their_nodes(path, tmp_path):
    session = opened(path)
    wiring, chance = Wiring(session.graph), random.Random(path.parent.name)

    def steps(graph):
        return [node for node in graph.nodes if node.position and node.op != PREPACK]

    nodes = [node for node in steps(session.graph) if node.outputs[0] not in wiring.updates]
    for number in range(6):
        last = chance.choice([at for at, node in enumerate(nodes) if wiring.can_output(node.outputs[0])])
        kept, outputs = nodes[chance.randint(0, last) if number % 2 else 0 : last + 1], nodes[last].outputs[:1]
        if number % 2:
            rewrite = rewriting.part(
                wiring, shapes(session), kept, outputs, lambda name: session.runner.read([name])[name]
            )
        else:
            rewrite = rewriting.prefix(wiring, shapes(session), kept, outputs, tapped=False)
        graph = assert_computes_the_same(rewrite, session, tmp_path / f"{number}.pte")
        assert [node.op for node in steps(graph)] == [node.op for node in kept]
        assert len(rewrite.method.delegates) == len({node.place for node in graph.nodes} - {"CPU"})


def test_a_prefix_keeps_the_memory_plan(tmp_path):
    session = opened(CORPUS / "resnet" / "model.pte")
    nodes = session.graph.nodes[:6]
    rewrite = rewriting.prefix(Wiring(session.graph), shapes(session), nodes, ["relu_0"], tapped=False)
    graph = assert_computes_the_same(rewrite, session, tmp_path / "prefix.pte")
    assert all(graph.formats[node.name] == session.graph.formats[node.name] for node in nodes)


def test_raw_files_follow_the_dim_order():
    port, array = RawPort("x", schema.Tensor(6, sizes=(1, 2, 3, 4), dim_order=(0, 2, 3, 1))), np.arange(24.0)
    data = port.to_bytes(array.reshape(1, 2, 3, 4))
    assert np.frombuffer(data, np.float32)[:4].tolist() == [0, 12, 1, 13]
    assert port.from_bytes(data, (1, 2, 3, 4)).ravel().tolist() == array.tolist()
    assert port.from_bytes(data, (1, 2, 1, 4)).shape == (1, 2, 3, 4)
    assert port.from_bytes(data[:20], (1, 2, 3, 4)).shape == (5,)


def test_a_field_from_a_later_schema_is_refused(tmp_path):
    @dataclasses.dataclass
    class Later(schema.Program):
        novelty: U32 = 0

    method = schema.Method("forward", chains=(schema.Chain(),))
    (tmp_path / "later.pte").write_bytes(encode(Later(methods=(method,), novelty=1), b"ET12", memoryview(b"")))
    graph = vkviz.load(tmp_path / "later.pte")
    with pytest.raises(vkviz.InputError, match="field 8 of a Program"):
        Wiring(graph)


def test_a_cut_has_its_inputs_its_right_outputs_and_only_its_weights(tmp_path):
    session = opened(CORPUS / "resnet" / "model.pte")
    files = cut_pte(session, "convolution_0", "add_0", tmp_path / "part.pte")
    names = ["pte", "inputs.npz", "inputs-0.bin", "inputs-1.bin", "expected.npz", "expected-0.bin"]
    assert files == [tmp_path / f"part.{name}" for name in names]
    assert files[0].stat().st_size < session.graph.path.stat().st_size / 5
    session.run()
    assert_close(arrays(files[4])["output_0"], session.tensor("add_0"))
    assert files[5].read_bytes() == arrays(files[4])["output_0"].tobytes()
    assert cut_pte(session, "convolution_0", "add_0", tmp_path / "part.pte") == files


def test_a_cut_below_the_bounds_keeps_them_in_its_delegate(tmp_path):
    session = opened(CORPUS / "first_block" / "model.pte")
    (path, *_) = cut_pte(session, "native_group_norm_0", "native_group_norm_0", tmp_path / "part.pte")
    wiring = Wiring(vkviz.load(path))
    assert [node.name for node in wiring.graph.nodes] == ["native_group_norm_0"]
    assert wiring.graph.inputs[0].spec.shape == (2, 10, 7, 13)
    assert wiring.inner["native_group_norm_0"].dims == (5, 10, 33, 13)


def test_a_cut_loses_nothing(tmp_path):
    model = shutil.copy(CORPUS / "mutable_buffer" / "model.pte", tmp_path / "model.pte")
    np.savez(tmp_path / "part.inputs.npz", mine=1)
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    session = vkviz.Session(vkviz.load(model), device="reference")
    for target, message in ((model, "also being read"), (tmp_path / "part.pte", "not from an earlier cut")):
        with pytest.raises(vkviz.InputError, match=message):
            cut_pte(session, "add_0", "add_0", target)
    session.run()
    session.next_call()
    with pytest.raises(vkviz.InputError, match="as an earlier call left it"):
        cut_pte(session, "add_0", "add_0", tmp_path / "other.pte")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before
