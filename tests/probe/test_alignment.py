"""The structural half of linking, on made-up delegates and commands, with no device."""

import itertools
import random

import numpy as np
import pytest

from vkviz.executorch.linking.alignment import align
from vkviz.executorch.linking.finding import Finder
from vkviz.executorch.linking.sizes import keeps_largest_shape, stated_shapes
from vkviz.executorch.linking.stages import Delegate, Stage, Task
from vkviz.executorch.linking.work import NO_COMMAND, Held, Work
from vkviz_runtime.tensor import DType, Layout, Storage, Tensor
from vkviz_runtime.trace.trace import Resource

TEXTURE = Layout(Storage.TEXTURE3D)
HANDLES = itertools.count(1)


def tensor(name, *shape, layout=TEXTURE):
    return Tensor(name, shape, DType.FLOAT32, layout, DType.FLOAT32)


class Runtime:
    """It writes down the stages of a delegate, and the work that it does for them."""

    def __init__(self):
        self.stages, self.work, self.truth = [], [], {}

    def held(self, like, writer):
        return Held(next(HANDLES), "memory", 0, Resource.holding(like), writer, "", writer + 1, 10**6)

    def dispatch(self, reads, *results):
        writes = tuple(self.held(each, len(self.work)) for each in results)
        self.work.append(Work(len(self.work), tuple(reads), writes))
        return writes

    def from_host(self, result):
        return self.dispatch([self.held(result._replace(layout=Layout()), NO_COMMAND)], result)[0]

    def upload(self, result):
        self.stages.append(Stage(Task.UPLOAD, result.name, (), (result,)))
        self.truth[result.name] = self.from_host(result)

    def node(self, operands, *results, scratch=(), weights=()):
        self.stages.append(Stage(Task.COMPUTE, results[0].name, tuple(operands), results))
        reads = [*(self.truth[name] for name in operands), *weights]
        for each in scratch:
            reads = self.dispatch(reads, each)
        self.truth |= zip((each.name for each in results), self.dispatch(reads, *results), strict=True)

    def download(self, source):
        staging = source._replace(name=f"{source.name} staged", layout=Layout())
        self.stages.append(Stage(Task.DOWNLOAD, source.name, (source.name,), (staging,)))
        self.truth[staging.name] = self.dispatch([self.truth[source.name]], staging)[0]
        self.work[-1] = self.work[-1]._replace(is_for_host=True)

    def choices(self, lattice):
        """For each tensor, all that it may be."""
        names = [[each.name for each in stage.results] for stage in self.stages]
        pairs = zip(names, lattice.moves, strict=True)
        return {name: {dict(move.results).get(name) for move in moves} for own, moves in pairs for name in own}


def random_runtime(chance, has_like_scratch):
    runtime, made = Runtime(), [tensor("x", 2, 8)]
    runtime.upload(made[0])
    for number in range(25):
        operands = {made[-1].name, *(each.name for each in chance.sample(made, chance.randint(0, 1)))}
        results = [tensor(f"t{number}.{at}", chance.randint(2, 3), 8) for at in range(chance.choice([1, 1, 1, 2]))]
        scratch = [
            tensor("", chance.randint(2, 4) if has_like_scratch else 9, 8) for _ in range(chance.choice([0, 0, 1, 2]))
        ]
        runtime.node(sorted(operands), *results, scratch=scratch)
        made += results
    runtime.download(made[-1])
    return runtime


@pytest.mark.parametrize("seed", range(12))
def test_the_true_link_is_always_among_the_ways(seed):
    runtime = random_runtime(random.Random(seed), has_like_scratch=True)
    lattice = align(runtime.stages, runtime.work, 0, len(runtime.work), 0)
    assert lattice.stop == len(runtime.work)
    assert all(runtime.truth[name] in choices for name, choices in runtime.choices(lattice).items())


@pytest.mark.parametrize("seed", range(6))
def test_without_like_scratch_no_value_is_needed(seed):
    runtime = random_runtime(random.Random(seed), has_like_scratch=False)
    lattice = align(runtime.stages, runtime.work, 0, len(runtime.work), 0).cheapest(lambda _, move: move.disorder)
    assert runtime.choices(lattice) == {name: {held} for name, held in runtime.truth.items()}


def chain(count, fused=None):
    runtime, last = Runtime(), tensor("t0", 2, 8)
    runtime.upload(last)
    for number in range(1, count + 1):
        operand, last = last.name, tensor(f"t{number}", 2 + number - (number == fused), 8)
        if number == fused:  # the node before has done it
            runtime.stages.append(Stage(Task.COMPUTE, last.name, (operand,), (last,)))
            runtime.truth[last.name] = runtime.truth.pop(operand)
        else:
            runtime.node([operand], last)
    runtime.download(last)
    return runtime


def calls_in(runtime, work=None):
    return Finder([Delegate("", runtime.stages, {}, {}, {}, True)], work or runtime.work).calls()


def test_two_nodes_in_one_dispatch_leave_just_those_open():
    runtime = chain(9, fused=5)
    ((_, (lattice,)),) = calls_in(runtime)
    choices = runtime.choices(lattice)
    assert lattice.misfits == 1
    assert {name for name, held in choices.items() if len(held) > 1} == {"t4", "t5"}
    assert all(runtime.truth[name] in held for name, held in choices.items() if name != "t4")


def test_a_weight_of_the_inputs_size_is_not_taken_for_the_input():
    runtime, x = Runtime(), tensor("x", 2, 8)
    weight = runtime.from_host(x)
    runtime.upload(x)
    runtime.node(["x"], y := tensor("y", 2, 8), weights=[weight])
    runtime.download(y)
    assert [each.work for each in calls_in(runtime)] == [range(1, 4)]


def test_a_split_into_many_like_parts_is_linked_in_order():
    runtime, parts = Runtime(), [tensor(f"part{at}", 1, 8) for at in range(60)]
    runtime.upload(tensor("x", 60, 8))
    runtime.stages.append(Stage(Task.COMPUTE, "split", ("x",), tuple(parts)))
    runtime.truth |= {each.name: runtime.dispatch([runtime.truth["x"]], each)[0] for each in parts}
    runtime.download(parts[7])
    ((_, (lattice,)),) = calls_in(runtime)
    assert runtime.choices(lattice) == {name: {held} for name, held in runtime.truth.items()}


def test_a_last_nodes_scratch_is_not_taken_for_its_result_and_download():
    runtime, x, y = Runtime(), tensor("x", 2, 8, layout=Layout()), tensor("y", 2, 8, layout=Layout())
    runtime.upload(x)
    runtime.node(["x"], y, scratch=[y, y])
    runtime.download(y)
    ((_, (lattice,)),) = calls_in(runtime)
    assert runtime.choices(lattice)["y"] == {runtime.truth["y"]}


def test_other_work_is_no_call():
    assert not calls_in(chain(9), random_runtime(random.Random(0), has_like_scratch=False).work)


def words(*vectors):
    return [np.array(vectors, np.int32).reshape(-1)]


def test_sizes_are_told_from_extents_and_strides_in_any_order():
    sizes, extents = (17, 3, 1, 1), (5, 3, 1, 1)
    for metadata in words(sizes, extents), words(extents, sizes):
        assert stated_shapes(metadata, tensor("x", 4, 32)) == [(3, 17)]
    strides, order, rank_and_count = (1, 2, 4, 12), (0, 1, 2, 3), (4, 12, 0, 0)
    buffer = tensor("x", 16, 16, 16, 16, layout=Layout())
    assert stated_shapes(words(strides, order, (2, 2, 3, 1), rank_and_count), buffer)[0] == (1, 3, 2, 2)


def test_a_result_may_state_a_shape_beyond_its_bound():
    metadata, largest = words((7, 3, 3, 1), (2, 3, 3, 1)), tensor("x", 2, 3, 12)
    assert stated_shapes(metadata, largest, may_be_wrong=True) == [(3, 3, 7)]


def test_a_result_is_stuck_at_its_bound_only_if_nothing_tells_of_the_right_shape():
    largest, bound = tensor("x", 8, 16), (16, 8, 1, 1)
    assert keeps_largest_shape(words(bound, (4, 8, 1, 0)), largest, (3, 16))
    assert keeps_largest_shape(words((4, 8, 1, 0)), largest, (3, 16))
    assert not keeps_largest_shape(words(bound, (16, 3, 1, 1)), largest, (3, 16))
    assert not keeps_largest_shape(words(bound, (4, 3, 1, 0)), largest, (3, 16))
