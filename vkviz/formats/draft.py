"""A Graph under construction. Readers describe calls; this names them and keeps every value written once."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from vkviz_runtime.errors import InputError
from vkviz_runtime.graph import Format, Graph, Input, Node, Output, Ref, Region, State, Weight
from vkviz_runtime.limits import MAX_GRAPH_NESTING, MAX_NODES, MAX_RESULTS, MAX_VALUES, check_limit
from vkviz_runtime.tensor import DType


@dataclass(frozen=True)
class OfResultType:
    """An attribute that follows from the dtype that the file states for the first result."""

    choose: Callable[[DType | None], Any]


RESULT_TYPE = OfResultType(lambda dtype: dtype)


class UnsupportedError(InputError):
    """vkviz knows the operator, but not with these arguments."""


class Call(NamedTuple):
    """A node in the runtime's terms. Operands are Refs, numbers or None."""

    kind: str
    operands: tuple[Any, ...]
    attributes: dict[str, Any]
    updates: tuple[Ref, ...] = ()  # operands that it changes in place; its last results are their new contents


def call(kind: str, /, *operands: Any, **attributes: Any) -> Call:
    return Call(kind, operands, attributes)


Table = dict[str, Callable[..., Call]]


def refuse_unless(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def refusing(reason: str) -> Callable[[], Call]:
    """A translation that fails with this reason."""

    def refuse() -> NoReturn:
        raise UnsupportedError(reason)

    return refuse


def translate(row: Callable[..., Call], positional: Sequence[Any], named: Mapping[str, Any]) -> Call:
    """A row takes only the arguments that it honours, so any other is refused here."""
    try:
        return row(*positional, **named)
    except (TypeError, AttributeError, LookupError, ArithmeticError) as error:
        detail = f"the value {error}" if isinstance(error, KeyError) else str(error).rpartition("() ")[2]
        raise UnsupportedError(f"vkviz does not take these arguments: {detail}") from error
    except InputError as error:  # such as a cast to a type that vkviz lacks
        raise UnsupportedError(str(error)) from error


class Draft:
    def __init__(self) -> None:
        self.inputs: list[Input] = []
        self.nodes: list[Node] = []
        self.outputs: list[Output] = []
        self.constants: dict[str, Weight] = {}
        self.formats: dict[str, Format] = {}
        self.symbolic: set[str] = set()
        self.aliases: dict[str, str] = {}
        self.taken: set[str] = set()  # names that generated ones must avoid
        self._counts: Counter[str] = Counter()
        self._scalars: dict[str, str] = {}
        self._latest: dict[str, str] = {}  # a value that was changed in place -> its successor
        self._depth = 0

    def new_name(self, stem: str) -> str:
        while True:
            name = f"{stem}_{self._counts[stem]}"
            self._counts[stem] += 1
            if name not in self.taken:
                self.taken.add(name)
                return name

    def unique(self, name: str) -> str:
        """The file's own name, unless something else has it."""
        if name in self.taken:
            return self.new_name(name)
        self.taken.add(name)
        return name

    def constant(self, weight: Weight, name: str | None = None) -> Ref:
        name = name or self.new_name("constant")
        self.constants[name] = weight
        return Ref(name)

    def output(self, value: Any, dtype: DType | None) -> None:
        self.outputs.append(Output(f"output_{len(self.outputs)}", self.name_of(value), dtype))

    def overwrite(self, old: Ref, new: Ref) -> None:
        """From now on, reading `old` gives `new`. A constant that is overwritten is state."""
        before, after = self.name_of(old), self.name_of(new)
        if before != after:  # or the names would chase each other for ever
            self._latest[before] = after

    @property
    def overwritten(self) -> int:
        """How many values have been changed in place."""
        return len(self._latest)

    def name_of(self, operand: Any, floats: DType = DType.FLOAT32) -> str:
        if isinstance(operand, Ref):
            name, older = operand.value, []
            while name in self._latest:
                older.append(name)
                name = self._latest[name]
            for each in older:  # or each of many writes to one state would go through all the earlier ones
                self._latest[each] = name
            return name
        if isinstance(operand, Weight):  # the file has it as an attribute
            return self.constant(operand).value
        if not isinstance(operand, bool | int | float):
            raise UnsupportedError(f"{operand!r} stands where a tensor or a number belongs")
        dtype = floats if isinstance(operand, float) else None
        if (key := f"{operand!r} {dtype}") not in self._scalars:
            with np.errstate(over="ignore"):
                self._scalars[key] = self.constant(Weight.of(np.asarray(operand, dtype)), self.new_name("scalar")).value
        return self._scalars[key]

    def node(
        self,
        name: str,
        op: str,
        translate: Callable[[], Call] | None,
        arguments: Any,
        results: Sequence[Format],
        **details: Any,
    ) -> list[Ref]:
        """Add a node and return its results. One that cannot be translated stays, wired to its `arguments`."""
        check_limit(len(self.nodes) + 1, MAX_NODES, "or more nodes")
        check_limit(len(results), MAX_RESULTS, "results", name)
        check_limit(len(self.formats) + len(self.constants) + len(results), MAX_VALUES, "or more values")
        outputs = [self._result_name(name, number) for number in range(len(results))]
        self.taken.add(name)
        self.formats.update(zip(outputs, results, strict=True))
        try:
            if translate is None:
                raise UnsupportedError("")
            translated = translate()
            floats = self._type_of_floats(translated.operands, results)
            inputs = tuple(None if each is None else self.name_of(each, floats) for each in translated.operands)
            result_type = results[0].dtype if results else None
            given = translated.attributes | self._prerequisites(name, op, translated, details)
            attributes = {key: self._attribute(value, result_type) for key, value in given.items()}
        except UnsupportedError as error:
            wired = tuple(self.name_of(ref) for ref in refs_in(arguments))
            self.nodes.append(Node(name, op, None, wired, tuple(outputs), refusal=str(error), **details))
            return [Ref(output) for output in outputs]
        updated = [self._result_name(name, len(outputs) + number) for number in range(len(translated.updates))]
        for old, new in zip(translated.updates, updated, strict=True):
            self.formats[new] = self.formats.get(self.name_of(old), Format())
            self.overwrite(old, Ref(new))
        self.nodes.append(Node(name, op, translated.kind, inputs, (*outputs, *updated), attributes, **details))
        return [Ref(output) for output in outputs]

    def region(self, inputs: Sequence[Ref], describe: Callable[[], Sequence[Any]]) -> Region:
        """Of the nodes that `describe` adds. It returns the outputs."""
        check_limit(self._depth + 1, MAX_GRAPH_NESTING, "or more levels of branches and loops")
        outer = self.nodes, self.aliases, self._depth
        self.nodes, self.aliases, self._depth = [], {}, self._depth + 1
        outputs = tuple(map(self.name_of, describe()))
        region = Region(tuple(each.value for each in inputs), tuple(self.nodes), outputs, self.aliases)
        self.nodes, self.aliases, self._depth = outer
        return region

    def finish(self, **details: Any) -> Graph:
        changed = [name for name in self.constants if name in self._latest]
        states = tuple(State(name, self.constants.pop(name), self.name_of(Ref(name))) for name in changed)
        return Graph(
            tuple(self.inputs),
            tuple(self.nodes),
            tuple(self.outputs),
            self.constants,
            states,
            self.formats,
            aliases=self.aliases,
            symbolic=frozenset(self.symbolic),
            **details,
        )

    def _type_of_floats(self, operands: Sequence[Any], results: Sequence[Format]) -> DType:
        """A Python float keeps all its digits among float64 tensors, and among sizes."""
        if not any(isinstance(each, float) for each in operands):
            return DType.FLOAT32
        names = {self.name_of(ref) for ref in refs_in(operands)}
        dtypes = {each.dtype for each in (*results, *(self.formats.get(name, Format()) for name in names))}
        dtypes.update(self.constants[name].spec.dtype for name in names if name in self.constants)
        dtypes.update(port.spec.dtype for port in self.inputs if port.name in names)
        return DType.FLOAT64 if DType.FLOAT64 in dtypes or (names and names <= self.symbolic) else DType.FLOAT32

    def _result_name(self, node: str, number: int) -> str:
        """The file may have used `node:1` already: TensorFlow names its tensors so."""
        return self.unique(result_name(node, number)) if number else node

    def _prerequisites(self, name: str, op: str, translated: Call, details: dict[str, Any]) -> dict[str, Ref]:
        """An attribute that is itself a call gets a node of its own, since the run must pause for its result."""
        return {
            key: self.node(
                self.unique(f"{name}.{key}"), op, partial(lambda each: each, value), [], [Format()], **details
            )[0]
            for key, value in translated.attributes.items()
            if isinstance(value, Call)
        }

    def _attribute(self, value: Any, result_type: DType | None) -> Any:
        if isinstance(value, list | tuple):
            return tuple(self._attribute(item, result_type) for item in value)
        if isinstance(value, Ref):
            return Ref(self.name_of(value), value.as_list)
        if isinstance(value, dict):
            return {key: self._attribute(item, result_type) for key, item in value.items()}
        return value.choose(result_type) if isinstance(value, OfResultType) else value


def refs_in(argument: Any) -> list[Ref]:
    if isinstance(argument, list | tuple):
        return [ref for item in argument for ref in refs_in(item)]
    return [argument] if isinstance(argument, Ref) else []


def result_name(node: str, number: int) -> str:
    return f"{node}:{number}" if number else node
