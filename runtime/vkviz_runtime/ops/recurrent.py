"""Recurrent layers, unrolled over time."""

from typing import Literal, NamedTuple

from vkviz_runtime.ops.composite import Composite, Shaped, Steps
from vkviz_runtime.ops.factories import Full
from vkviz_runtime.ops.functions import Add, Gated, Lerp, MulAdd, Sigmoid, Tanh
from vkviz_runtime.ops.joining import Cat
from vkviz_runtime.ops.matmul import MatMul
from vkviz_runtime.ops.operator import FLOATS, Case, Operand, operator
from vkviz_runtime.ops.rearranging import Stack
from vkviz_runtime.ops.rules import require
from vkviz_runtime.ops.strided import Permute, Select, Split, Transpose

Cell = Literal["lstm", "gru"]

_MOST_STEPS = 4096  # each takes a dozen dispatches
_LINEAR = MatMul(transpose_b=True)


class _Weights(NamedTuple):
    of_input: Shaped
    of_hidden: Shaped
    input_bias: Shaped | None = None
    hidden_bias: Shaped | None = None


def _small(*shape: int) -> Operand:
    return Operand(shape, -0.5, 0.5)


def _unrolled(
    do: Steps, x: Shaped, weights: _Weights, state: list[Shaped], gates: str, backwards: bool
) -> tuple[Shaped, list[Shaped]]:
    """Over [time, batch, width]. `gates` names the weights' parts in order. Gives each hidden state, and the last."""
    require(len(x.shape) == 3 and 0 < x.shape[0] <= _MOST_STEPS, f"it takes 1 to {_MOST_STEPS} steps of a batch")
    from_input = do(_LINEAR, x, weights.of_input, weights.input_bias)
    parts, history = Split(-1, count=len(gates)), {}
    for time in range(x.shape[0])[:: -1 if backwards else 1]:
        now, from_hidden = (
            do(Select(0, time), from_input),
            do(_LINEAR, state[0], weights.of_hidden, weights.hidden_bias),
        )
        if len(state) == 2:
            gate = dict(zip(gates, do.all(parts, do(Add(), now, from_hidden)), strict=True))
            cell = do(Add(), do(Gated(), state[1], gate["f"]), do(Gated(), do(Tanh(), gate["c"]), gate["i"]))
            state = [do(Gated(), do(Tanh(), cell), gate["o"]), cell]
        else:
            new, old = (dict(zip(gates, do.all(parts, each), strict=True)) for each in (now, from_hidden))
            reset, update = (do(Sigmoid(), do(Add(), new[name], old[name])) for name in "rz")
            state = [do(Lerp(), do(Tanh(), do(MulAdd(), new["n"], reset, old["n"])), state[0], update)]
        history[time] = state[0]
    return do(Stack(), *(history[time] for time in sorted(history))), state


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

    cell: Cell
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
                weights = _Weights(*rest[states + each * number :][:each])
                first = [do(Select(0, number), state) for state in rest[:states]]
                gates = "ifco" if self.cell == "lstm" else "rzn"
                history, last = _unrolled(do, x, weights, first, gates, backwards=number % self.directions == 1)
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
)
class RecurrentLayer(Composite):
    """ONNX's layer, whose weights are stacked by direction."""

    cell: Cell
    backwards: bool = False
    batch_first: bool = False

    def compose(
        self,
        do: Steps,
        x: Shaped,
        of_input: Shaped,
        of_hidden: Shaped,
        biases: Shaped | None = None,
        *first: Shaped | None,
    ) -> list[Shaped]:
        def time_first(tensor: Shaped) -> Shaped:
            return do(Transpose(0, 1), tensor) if self.batch_first else tensor

        require(len(x.shape) == len(of_hidden.shape) == 3, "its input and its weights need three dims")
        x, (directions, _, width) = time_first(x), of_hidden.shape
        zeros = do(Full(0, (directions, x.shape[1], width)), x)
        states = [
            time_first(each) if each else zeros for each in (*first, None, None)[: 2 if self.cell == "lstm" else 1]
        ]
        histories, lasts = [], []
        for number in range(directions):
            own = Select(0, number)
            halves = do.all(Split(count=2), do(own, biases)) if biases else []
            weights, gates = (
                _Weights(do(own, of_input), do(own, of_hidden), *halves),
                "iofc" if self.cell == "lstm" else "zrn",
            )
            history, last = _unrolled(
                do, x, weights, [do(own, each) for each in states], gates, self.backwards or number == 1
            )
            histories.append(history)
            lasts.append(last)
        outputs = do(Stack(1), *histories)
        outputs = do(Permute((2,), (0,)), outputs) if self.batch_first else outputs
        return [outputs, *(time_first(do(Stack(), *state)) for state in zip(*lasts, strict=True))]
