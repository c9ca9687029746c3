"""Measure the verdict itself: plant faults in right runs, and count those that are caught.

    python benchmarks/verdicts.py [MODEL ...]

Each fault goes into one node of each kind of operator in each model, in float32 and float16. The device computes all
that follows from it. The tensors are then judged as another runtime's: all of them, and the outputs alone.
By default the models are the test corpus, the test exports, and one graph for each operator's examples.
A model's inputs are the inputs.npz beside it.
"""

import json
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import argument_parser
from planted_faults import FAULTS, Call

import vkviz
from vkviz.cli.printing import print_table
from vkviz.debug.compare.judging import judge
from vkviz.debug.findings import errors_in
from vkviz.debug.magnitudes import deviation, largest_size, masks_in
from vkviz.debug.verdict import Verdict
from vkviz_runtime.errors import NodeError
from vkviz_runtime.graph import Graph, Input, Node, Output, Weight
from vkviz_runtime.ops import REGISTRY
from vkviz_runtime.ops.operator import Operand, declaration, listed
from vkviz_runtime.tensor import Array, DType, TensorSpec
from vkviz_runtime.tensor.health import LARGEST_HALF

DATA = Path(__file__).parents[1] / "tests" / "data"
PRECISIONS = ("fp32", "fp16")
ALL, OUTPUTS = "all tensors", "outputs alone"
# A fault counts if it changes what the judge is given by this much. Float16 may round a planted 1% to a little less.
LEAST_CHANGE = {"fp32": 1e-4, "fp16": 0.009}
MATTERS = 0.01  # at an output


class Outcome(NamedTuple):
    model: str
    precision: str
    given: str
    fault: str  # empty for the right run
    node: str
    kind: str
    change: float  # in the planted tensor, or in the outputs if they alone are given
    output_change: float
    verdict: Verdict
    blamed: str

    @property
    def counts(self) -> bool:
        return bool(self.fault) and self.change >= LEAST_CHANGE[self.precision]

    @property
    def is_caught(self) -> bool:
        return self.verdict is Verdict.FAULTY and (self.given == OUTPUTS or self.blamed == self.node)

    @property
    def is_false_clean(self) -> bool:
        return self.verdict is Verdict.CLEAN and self.output_change > MATTERS

    @property
    def is_false_alarm(self) -> bool:
        return not self.fault and self.verdict is Verdict.FAULTY


def default_models() -> list[str]:
    """Without the files that are meant to be faulty, or that are for another backend."""
    files = sorted(each for suffix in ("pte", "pt2", "onnx") for each in DATA.glob(f"*/*/model.{suffix}"))
    left_out = {"fp16_overflow", "mutable_in_delegate", "small_xnnpack"}
    usable = [each for each in files if each.parent.name not in left_out and each.with_name("inputs.npz").exists()]
    return [*map(str, usable), *(kind for kind in REGISTRY if REGISTRY[kind].cases)]


def example_graph(kind: str, random: np.random.Generator, lowest: float = -np.inf) -> Graph:
    """The operator's first example, with each operand as an input. One that gives NaN is taken from 1 upwards."""
    declared = REGISTRY[kind]
    case = declared.cases[0]

    def example(operand: Operand) -> Array:
        dtype = operand.dtype or declared.dtypes[0]
        values = random.uniform(max(operand.low, lowest), operand.high, operand.shape).astype(np.float16)
        return np.asarray(values > 0 if dtype is DType.BOOL else values if dtype.is_float else np.floor(values), dtype)

    arrays = {f"x{number}": example(each) for number, each in enumerate(case.operands) if each}
    operands = tuple(f"x{number}" if each else None for number, each in enumerate(case.operands))
    specs = (TensorSpec.of(arrays[name]) if name else None for name in operands)
    results = tuple(f"y{number}" for number, _ in enumerate(listed(declared(**case.attributes).infer(*specs))))
    graph = Graph(
        tuple(Input(name, TensorSpec.of(each), example=Weight.of(each)) for name, each in arrays.items()),
        (Node("y0", kind, kind, operands, results, case.attributes),),
        tuple(Output(f"output_{number}", name) for number, name in enumerate(results)),
    )
    with vkviz.Session(graph, device="reference") as session:
        has_nan = any(np.isnan(each).any() for each in session.run().values())
    return example_graph(kind, random, lowest=1) if has_nan and lowest < 1 else graph


def outcomes_of(
    model: str, faults_per_kind: int = len(FAULTS), kinds: int | None = None, seed: int = 0
) -> list[Outcome]:
    """`model` is a file, or a kind of operator."""
    random = np.random.default_rng([seed, zlib.crc32("/".join(Path(model).parts[-2:]).encode())])
    graph = example_graph(model, random) if model in REGISTRY else vkviz.load(model)
    outcomes: list[Outcome] = []
    for precision in PRECISIONS:
        with vkviz.Session(graph, precision=precision) as session:
            if model not in REGISTRY:
                session.set_input_file(Path(model).with_name("inputs.npz"))
            trial = _Trial(model, precision, session, random)
            outcomes += trial.outcomes(faults_per_kind, kinds)
            if trial.exceeds_float16():  # then it has no right run in float16
                break
    return outcomes


class _Trial:
    def __init__(self, model: str, precision: str, session: vkviz.Session, random: np.random.Generator) -> None:
        self._session, self._random = session, random
        self._outcome = partial(Outcome, "/".join(Path(model).parts[-2:]), precision)
        self._right = self._run()

    def outcomes(self, faults_per_kind: int, kinds: int | None) -> Iterator[Outcome]:
        right = list(self._judged("", None, self._right))
        yield from right
        if any(each.verdict is Verdict.FAULTY for each in right):  # every fault would seem to be caught
            return
        candidates = list(self._nodes_by_kind().values())
        for number in self._random.permutation(len(candidates))[:kinds]:
            planted = 0
            for fault in self._random.permutation(list(FAULTS)).tolist():
                node = candidates[number][self._random.integers(len(candidates[number]))]
                if planted < faults_per_kind and (tensors := self._with_fault(node, fault)):
                    planted += 1
                    yield from self._judged(fault, node, tensors)

    def exceeds_float16(self) -> bool:
        floats = (each.astype(np.float64) for each in self._right.values() if each.dtype.kind == "f")
        return any(largest_size(each[~masks_in(each)]) > LARGEST_HALF for each in floats)

    def _nodes_by_kind(self) -> dict[str | None, list[Node]]:
        """Those that a kernel computes for each call. Other random numbers are no fault, so those have none."""
        graph, plan, nodes = self._session.graph, self._session.plan, defaultdict(list)
        for node in graph.nodes:
            name = next(iter(node.outputs), "")
            is_data = name in plan.trace.values and name not in plan.inference.host_values and self._right[name].size
            if (
                is_data
                and not declaration(node.kind).is_random
                and (name not in graph.fixed_values or len(graph.nodes) == 1)
            ):
                nodes[node.kind].append(node)
        return nodes

    def _run(self) -> dict[str, Array]:
        self._session.outputs()
        graph = self._session.graph
        return self._session.tensors([*(graph.producers.keys() | graph.output_values.values()), *self._session.inputs])

    def _with_fault(self, node: Node, fault: str) -> dict[str, Array] | None:
        session, name = self._session, node.outputs[0]
        operands = [None if each is None else session.tensor(each) for each in node.inputs]
        with np.errstate(all="ignore"):
            wrong = FAULTS[fault](
                Call(session.plan.inference.operators[node.name], operands, self._right[name], self._random)
            )
            if wrong is None or np.array_equal(
                wrong := np.asarray(wrong).astype(self._right[name].dtype), self._right[name], equal_nan=True
            ):
                return None
        try:
            session.edit(name, wrong)
            return self._run()
        except (NodeError, vkviz.InputError):  # a size, or a wrong index, which stops the run
            return None
        finally:
            session.undo_edits()
            session.outputs()

    def _judged(self, fault: str, node: Node | None, tensors: Mapping[str, Array]) -> Iterator[Outcome]:
        graph = self._session.graph
        outputs = {port.value: tensors[port.value] for port in graph.outputs if port.value in tensors}

        def change(names: Sequence[str]) -> float:
            return max((deviation(tensors[name], self._right[name]).worst for name in names), default=0)

        at_outputs = change(list(outputs))
        for given, shown in ((ALL, tensors), (OUTPUTS, outputs)):
            report = judge(self._session, shown, "the run").findings
            blamed = next((each.node for each in errors_in(report)), "")
            place = (node.name, str(node.kind)) if node else ("", "")
            changed = change(node.outputs[:1]) if node and given == ALL else at_outputs
            yield self._outcome(given, fault, *place, changed, at_outputs, report.verdict, blamed)


def report(outcomes: Sequence[Outcome]) -> None:
    rows = []
    for precision in PRECISIONS:
        for given in (ALL, OUTPUTS):
            own = [each for each in outcomes if (each.precision, each.given) == (precision, given)]
            counted = [each for each in own if each.counts]
            right = [each.verdict for each in own if not each.fault]
            rows.append(
                [
                    f"{precision}, {given}",
                    sum(bool(each.fault) for each in own),
                    len(counted),
                    f"{sum(each.is_caught for each in counted) / max(len(counted), 1):.2%}",
                    sum(each.verdict is Verdict.INCOMPLETE for each in counted),
                    sum(each.verdict is Verdict.CLEAN for each in counted),
                    sum(each.is_false_clean for each in own),
                    "/".join(
                        str(right.count(verdict)) for verdict in (Verdict.CLEAN, Verdict.INCOMPLETE, Verdict.FAULTY)
                    ),
                ]
            )
    header = [
        "",
        "planted",
        "count",
        "caught",
        "incomplete",
        "clean",
        "clean, over 1%",
        "right: clean/incomplete/faulty",
    ]
    print_table(header, rows, right=header[1:])
    counted = [each for each in outcomes if each.counts]
    caught, kinds = sum(each.is_caught for each in counted), {each.kind for each in counted}
    print(f"Caught {caught:,} of {len(counted):,} ({caught / len(counted):.2%}), in {len(kinds)} kinds of operator.")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a file, or a kind of operator")
    parser.add_argument("--faults", type=int, default=len(FAULTS), help="at most so many in each kind of each model")
    parser.add_argument("--kinds", type=int, help="at most so many of each model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--save", type=Path, metavar="JSON_LINES", help="write each outcome")
    options = parser.parse_args()
    work = partial(outcomes_of, faults_per_kind=options.faults, kinds=options.kinds, seed=options.seed)
    outcomes: list[Outcome] = []
    with ProcessPoolExecutor(options.jobs) as pool:
        for own in pool.map(work, options.models or default_models()):
            outcomes += own
            if options.save:
                options.save.write_text("".join(f"{json.dumps(each._asdict())}\n" for each in outcomes))
    report(outcomes)
    sys.exit(any(each.is_false_clean or each.is_false_alarm for each in outcomes))


if __name__ == "__main__":
    main()
