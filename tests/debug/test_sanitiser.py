"""Planted bugs and their mended twins, on the interpreter alone. tests/data/planted/head.glsl says how they read."""

import re
import struct
from typing import NamedTuple

import numpy as np
import pytest

from support import DATA
from vkviz.debug.progress import Progress
from vkviz.debug.sanitiser import Sanitising
from vkviz.debug.sanitiser.sanitising import sanitise_dispatch
from vkviz.debug.sanitiser.specimen import Specimen
from vkviz_runtime.tensor import DType, Layout, Packing, Storage, Tensor
from vkviz_runtime.trace.commands import Access, Arguments, Binding, Dispatch, Shader
from vkviz_runtime.trace.compiler import run_compiler
from vkviz_runtime.trace.descriptors import DescriptorType
from vkviz_runtime.trace.trace import Resource

PLANTED = DATA / "planted"
HEAD = (PLANTED / "head.glsl").read_text()
KINDS = ("race", "divergent-barrier", "out-of-bounds", "uninitialized", "undefined", "subgroup-size")
PICTURE = Tensor("picture", (6, 40), DType.FLOAT32, Layout(Storage.TEXTURE2D, Packing.WIDTH), DType.FLOAT32)


class Planted(NamedTuple):
    kind: str
    title: str
    source: str
    local_size: tuple = (64, 1)
    groups: tuple = (4, 1)

    @property
    def mended(self):
        return self._replace(source=HEAD + re.sub(r"(?m)^.*// right:", "", self.source.removeprefix(HEAD)))

    @property
    def lines(self):
        own = enumerate(self.source.splitlines(), 1)
        return [number for number, line in own if "// HERE" in line and number > HEAD.count("\n")]


def cases(*kinds):
    found = []
    for kind in kinds:
        for text in (PLANTED / f"{kind}.glsl").read_text().split("//: ")[1:]:
            heading, body = text.split("\n", 1)
            title, *grid = heading.split("; ")
            found.append(Planted(kind, title, HEAD + body, *(tuple(map(int, each.split())) for each in grid)))
    return found


def each_of(*kinds):
    return pytest.mark.parametrize("case", cases(*kinds), ids=lambda case: case.title)


def compiled(folder, sources, *options):
    """In one run of glslc, which takes longer to start than to compile."""
    names = [f"{number}.comp" for number in range(len(sources))]
    for name, source in zip(names, sources, strict=True):
        (folder / name).write_text(source)
    result = run_compiler(["-c", *options, *names], folder)
    assert not result.returncode, result.stderr.decode()
    return {source: (folder / f"{name}.spv").read_bytes() for name, source in zip(names, sources, strict=True)}


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    bugs = cases(*KINDS, "warnings")
    sources = [each.source for each in [*bugs, *(bug.mended for bug in bugs), *cases("right")]]
    return compiled(tmp_path_factory.mktemp("planted"), sources, "-g")


def sanitised(case, spirv, how=None, count=200, **arguments):
    random = np.random.default_rng(0)
    contents = {
        "y": random.standard_normal(count, np.float32),
        "x": random.standard_normal(count, np.float32),
        "counts": np.zeros(16, np.int32),
        "ids": random.integers(17, size=count, dtype=np.int32),
        "picture": random.standard_normal((1, 6, 10, 4), np.float32),
        "source": random.standard_normal((1, 6, 10, 4), np.float32),
    }
    resources = {
        name: Resource(Storage.BUFFER, DType(each.dtype.name), (each.size, 1, 1)) for name, each in contents.items()
    }
    resources |= dict.fromkeys(("picture", "source"), Resource.holding(PICTURE))
    bindings = [
        Binding(
            name, Access.READ if name in ("x", "ids", "source") else Access.READ_WRITE, number, name=name, value=name
        )
        for number, name in enumerate(contents)
    ]
    bindings[-1] = bindings[-1]._replace(type=DescriptorType.COMBINED_IMAGE_SAMPLER)
    local_size = (*case.local_size, 1)
    specialisation = {number: struct.pack("<i", size) for number, size in enumerate(case.local_size)}
    dispatch = Dispatch(
        Shader("planted.spv", spirv=spirv),
        tuple(bindings),
        (*map(int, np.multiply(case.groups, case.local_size)), 1),
        local_size,
        Arguments({}, struct.pack("<i", count), specialisation, **arguments),
    )
    specimen = Specimen(
        dispatch, 7, resources, {name: [(each, 0)] for name, each in contents.items()}, {"picture": PICTURE}
    )
    return sanitise_dispatch(specimen, how or Sanitising(), 8, Progress())


@each_of(*KINDS)
def test_a_planted_bug_gets_its_kind_and_line(case, modules):
    result = sanitised(case, modules[case.source])
    first = result.findings[0]
    assert (first.severity, first.kind, result.halt) == ("error", case.kind, ""), first
    assert first.line in case.lines, first
    assert {each.kind for each in result.findings} == {case.kind}, result.findings


@each_of("warnings")
def test_what_drivers_may_do_differently_is_a_warning(case, modules):
    (finding,) = sanitised(case, modules[case.source]).findings
    assert (finding.severity, finding.kind, [finding.line]) == ("warning", "undefined", case.lines)


@each_of(*KINDS, "warnings")
def test_its_mended_twin_is_clean(case, modules):
    result = sanitised(case.mended, modules[case.mended.source])
    assert (result.findings, result.halt) == ([], "")


@each_of("right")
def test_a_right_idiom_is_clean(case, modules):
    result = sanitised(case, modules[case.source])
    assert (result.findings, result.halt) == ([], "")
