"""Recurrent layers, unrolled over time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.elementwise import Elementwise, Formula
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.functions import Add, Gated, Lerp, Less, Mul, MulAdd, Sigmoid, Tanh, Where
from vkviz_runtime.ops.integer_layers import DynamicMatMul
from vkviz_runtime.ops.joining import Cat
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, Operator, configured, declaration, indices, operator
from vkviz_runtime.ops.rearranging import Stack
from vkviz_runtime.ops.rounding import EXACT
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.strided import Permute, Select, Split, Transpose
from vkviz_runtime.tensor import DType

Cell = Literal["lstm", "gru", "plain"]
Linear = Callable[[Shaped, Shaped | None], Shaped]  # of an input and a bias

_USUAL_ACTIVATIONS = {"lstm": (Sigmoid(), Tanh(), Tanh()), "gru": (Sigmoid(), Tanh()), "plain": (Tanh(),)}
MOST_STEPS = 4096  # each takes a dozen dispatches


class _Weights(NamedTuple):
    of_input: Linear
    of_hidden: Linear
    input_bias: Shaped | None = None
    hidden_bias: Shaped | None = None
    peepholes: Shaped | None = None


def _linear(do: Steps, weight: Shaped) -> Linear:
    return lambda x, bias: do(MatMul(transpose_b=True), x, weight, bias)


def _small(*shape: int) -> Operand:
    return Operand(shape, -0.5, 0.5)


@dataclass(frozen=True)
class _Recurrence:
    """One layer's cell, as it goes through time one way. `gates` names the parts of its weights in order."""

    do: Steps
    cell: Cell
    gates: str
    weights: _Weights
    activations: Sequence[Operator]
    clip: float | None = None
    coupled: bool = False
    resets_first: bool = False

    def unrolled(
        self, x: Shaped, state: list[Shaped], backwards: bool, is_within: Shaped | None = None
    ) -> tuple[Shaped, list[Shaped]]:
        """Over [time, batch, width]. Gives each hidden state, and the last. One that has ended stays, and shows 0."""
        require(len(x.shape) == 3 and 0 < x.shape[0] <= MOST_STEPS, f"it takes 1 to {MOST_STEPS} steps of a batch")
        do, history = self.do, {}
        cells: dict[str, Callable[..., list[Shaped]]] = {"lstm": self._lstm, "gru": self._gru, "plain": self._plain}
        step = cells[self.cell]
        from_input = self.weights.of_input(x, self.weights.input_bias)
        for time in range(x.shape[0])[:: -1 if backwards else 1]:
            new = step(do(Select(0, time), from_input), *state)
            if is_within:
                goes_on = do(Select(0, time), is_within)
                new = [do(Where(), goes_on, after, before) for after, before in zip(new, state, strict=True)]
            state, history[time] = new, new[0]
        outputs = do(Stack(), *(history[time] for time in sorted(history)))
        return do(Where(), is_within, outputs, do.number(0.0)) if is_within else outputs, state

    def _plain(self, now: Shaped, hidden: Shaped) -> list[Shaped]:
        return [self._activated(0, self.do(Add(), now, self._from_hidden(hidden)))]

    def _gru(self, now: Shaped, hidden: Shaped) -> list[Shaped]:
        do, new, old = self.do, self._parts(now), self._parts(self._from_hidden(hidden))
        reset, update = (self._activated(0, do(Add(), new[name], old[name])) for name in "rz")
        if self.resets_first:
            candidate = do(Add(), new["n"], self._parts(self._from_hidden(do(Mul(), reset, hidden)))["n"])
        else:
            candidate = do(MulAdd(), new["n"], reset, old["n"])
        return [do(Lerp(), self._activated(1, candidate), hidden, update)]

    def _lstm(self, now: Shaped, hidden: Shaped, cell: Shaped) -> list[Shaped]:
        do = self.do
        gate = self._parts(do(Add(), now, self._from_hidden(hidden)))

        def peeping(name: str, at: Shaped) -> Shaped:
            peepholes = self.weights.peepholes
            return (
                do(MulAdd(), gate[name], at, do(Select(0, "iof".index(name)), peepholes)) if peepholes else gate[name]
            )

        candidate = self._activated(1, gate["c"])
        if self.coupled:
            cell = do(Lerp(), cell, candidate, self._activated(0, peeping("i", cell)))
        else:
            cell = do(Add(), self._gated(cell, peeping("f", cell)), self._gated(candidate, peeping("i", cell)))
        return [self._gated(do(self.activations[2], cell), peeping("o", cell)), cell]

    def _from_hidden(self, hidden: Shaped) -> Shaped:
        return self.weights.of_hidden(hidden, self.weights.hidden_bias)

    def _parts(self, x: Shaped) -> dict[str, Shaped]:
        return dict(zip(self.gates, self.do.all(Split(-1, count=len(self.gates)), x), strict=True))

    def _activated(self, number: int, x: Shaped) -> Shaped:
        if self.clip is not None:
            glsl = "minimum(maximum(a, -limit), limit)"
            x = self.do(
                Formula(glsl, lambda a, limit: a.clip(-limit, limit), x.dtype, {"limit": float(self.clip)}, EXACT), x
            )
        return self.do(self.activations[number], x)

    def _gated(self, x: Shaped, gate: Shaped) -> Shaped:
        is_usual = self.activations[0].kind == "sigmoid" and self.clip is None
        return self.do(Gated(), x, gate) if is_usual else self.do(Mul(), x, self._activated(0, gate))


@operator(
    "recurrent",
    FLOATS[:1],
    Case(
        (2, 3, 5),
        (2, 2, 3),
        (2, 2, 3),
        *[_small(12, 5), _small(12, 3)] * 2,
        cell="lstm",
        directions=2,
        batch_first=True,
    ),
    Case((3, 2, 5), (1, 2, 3), _small(9, 5), _small(9, 3), (9,), (9,), cell="gru", has_biases=True),
)
class Recurrent(Composite):
    """PyTorch's layers. After x come the first states, then the weights of each layer and direction."""

    cell: Literal["lstm", "gru"]
    layers: int = 1
    directions: int = 1
    has_biases: bool = False
    batch_first: bool = False

    def compose(self, do: Steps, x: Shaped, *rest: Shaped) -> list[Shaped]:
        states, each = 2 if self.cell == "lstm" else 1, 4 if self.has_biases else 2
        require(len(rest) == states + each * self.layers * self.directions, "projections are not supported")
        x, lasts = do(Transpose(0, 1), x) if self.batch_first else x, []
        for layer in range(self.layers):
            results = []
            for number in range(layer * self.directions, (layer + 1) * self.directions):
                of_input, of_hidden, *biases = rest[states + each * number :][:each]
                weights = _Weights(_linear(do, of_input), _linear(do, of_hidden), *biases)
                first = [do(Select(0, number), state) for state in rest[:states]]
                gates = "ifco" if self.cell == "lstm" else "rzn"
                direction = _Recurrence(do, self.cell, gates, weights, _USUAL_ACTIVATIONS[self.cell])
                history, last = direction.unrolled(x, first, backwards=number % self.directions == 1)
                results.append(history)
                lasts.append(last)
            x = do(Cat(-1), *results)
        return [
            do(Transpose(0, 1), x) if self.batch_first else x,
            *(do(Stack(), *state) for state in zip(*lasts, strict=True)),
        ]


@operator(
    "recurrent_layer",
    FLOATS[:1],
    Case((3, 2, 5), _small(1, 12, 5), _small(1, 12, 3), (1, 24), cell="lstm", backwards=True),
    Case((2, 2, 5), _small(1, 3, 5), _small(1, 3, 3), *[None] * 4, indices((2,), 1, 3), cell="plain", clip=1),
)
class RecurrentLayer(Composite):
    """ONNX's layer, whose weights are stacked by direction.

    Each of its `activations` is an elementwise operator with its attributes. In a `coupled` LSTM the forget gate is
    one minus the input gate. A GRU that `resets_first` does so before its linear step. If the scales and zero points of
    both weights follow, those are codes [directions, inputs, outputs], and each product is a `dynamic_matmul`.
    """

    cell: Cell
    backwards: bool = False
    batch_first: bool = False
    activations: tuple[tuple[str, dict[str, float]], ...] = ()
    clip: float | None = None
    coupled: bool = False
    resets_first: bool = False

    def compose(
        self,
        do: Steps,
        x: Shaped,
        of_input: Shaped,
        of_hidden: Shaped,
        biases: Shaped | None = None,
        hidden: Shaped | None = None,
        cell_state: Shaped | None = None,
        peepholes: Shaped | None = None,
        lengths: Shaped | None = None,
        *coding: Shaped,
    ) -> list[Shaped]:
        def time_first(tensor: Shaped) -> Shaped:
            return do(Transpose(0, 1), tensor) if self.batch_first else tensor

        def linear(own: Select, weight: Shaped, numbers: Sequence[Shaped]) -> Linear:
            if not numbers:
                return _linear(do, do(own, weight))
            with do.at_load(weight, *numbers):
                operands = [do(own, each) for each in (weight, *numbers)]
            return lambda x, bias: do(DynamicMatMul(), x, *operands, bias)

        require(len(coding) in (0, 4), "it needs scales and zero points for both its weights, or for neither")
        require(len(x.shape) == len(of_hidden.shape) == 3, "its input and its weights need three dims")
        require(self.cell == "lstm" or not (cell_state or peepholes), "only an LSTM has a cell state and peepholes")
        x, directions, width = time_first(x), of_hidden.shape[0], of_hidden.shape[1 if coding else 2]
        require(directions in (1, 2), f"its weights are for {directions} directions")
        steps, batch, _ = x.shape
        zeros = do(Full(0, (directions, batch, width)), x)
        states = [
            time_first(each) if each else zeros for each in ((hidden, cell_state) if self.cell == "lstm" else (hidden,))
        ]
        times = do.table((steps, 1, 1), DType.INT32, lambda: np.arange(steps)) if lengths else None
        is_within = do(Less(), times, do.reshape(lengths, batch, 1)) if lengths else None
        gates = {"lstm": "iofc", "gru": "zrn", "plain": "h"}[self.cell]
        histories, lasts = [], []
        for number, activations in enumerate(self._activations(directions)):
            own = Select(0, number)
            halves = do.all(Split(count=2), do(own, biases)) if biases else []
            weights = _Weights(linear(own, of_input, coding[:2]), linear(own, of_hidden, coding[2:]), *halves)
            if peepholes:
                weights = weights._replace(peepholes=do.reshape(do(own, peepholes), 3, width))
            direction = _Recurrence(
                do, self.cell, gates, weights, activations, self.clip, self.coupled, self.resets_first
            )
            first = [do(own, each) for each in states]
            history, last = direction.unrolled(x, first, self.backwards or number == 1, is_within)
            histories.append(history)
            lasts.append(last)
        outputs = do(Stack(1), *histories)
        outputs = do(Permute((2,), (0,)), outputs) if self.batch_first else outputs
        return [outputs, *(time_first(do(Stack(), *state)) for state in zip(*lasts, strict=True))]

    def _activations(self, directions: int) -> list[Sequence[Operator]]:
        usual = _USUAL_ACTIVATIONS[self.cell]
        for kind, _ in self.activations:
            declared = declaration(kind)
            require(issubclass(declared, Elementwise) and declared.arity == 1, f"{kind!r} is no activation")
        chosen = [configured(kind, how) for kind, how in self.activations] or [*usual] * directions
        require(len(chosen) >= len(usual) * directions, f"it needs {len(usual) * directions} activations")
        return [chosen[number * len(usual) : (number + 1) * len(usual)] for number in range(directions)]
