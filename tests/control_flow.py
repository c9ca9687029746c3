"""Small ONNX models with branches, loops and sequences, each with the same thing in Python."""

import numpy as np
import onnx
import onnx.parser

import vkviz

HALVING = """
g (float[n] x) => (float[] y, float[] steps) {
  yes = Constant<value = bool {1}>()
  y, steps = Loop("", yes, x) <body = b (int64 i, bool c, float[] h) => (bool more, float[] half, float[] half) {
    two = Constant<value = float {2}>()
    half = Div(h, two)
    peak = ReduceMax<keepdims = 0>(half)
    more = Greater(peak, two)
  }>
}"""

NESTED = """
g (float[2] x, int64 n) => (float[] y, float[] sums) {
  y, sums = Loop(n, "", x) <body = outer (int64 i, bool c, float[] a) => (bool c, float[] b, float[] total) {
    b = Loop(i, "", a) <body = inner (int64 j, bool d, float[] p) => (bool d, float[] q) {
      least = ReduceMin<keepdims = 0>(p)
      limit = Constant<value = float {2}>()
      is_large = Greater(least, limit)
      q = If(is_large) <
        then_branch = t () => (float[] r) { r = Neg(p) },
        else_branch = e () => (float[] r) { k = Cast<to = 1>(i)  s = Mul(x, k)  r = Add(p, s) }>
    }>
    sum = ReduceSum<keepdims = 1>(b)
    is_any = Cast<to = 9>(sum)
    total = If(is_any) <then_branch = t () => (float[] sum) {}, else_branch = e () => (float[] sum) {}>
  }>
}"""

GROWING = """
g (float[n] x) => (float[] y) {
  yes = Constant<value = bool {1}>()
  y = Loop("", yes, x) <body = b (int64 i, bool c, float[] h) => (bool more, float[] twice) {
    twice = Concat<axis = 0>(h, h)
    total = ReduceSum<keepdims = 0>(twice)
    limit = Constant<value = float {100}>()
    more = Less(total, limit)
  }>
}"""

BY_SHAPE = """
g (float[n, 3] x) => (float[] y) {
  rows = Shape<end = 1>(x)
  one = Constant<value = int64[1] {1}>()
  is_single = Equal(rows, one)
  y = If(is_single) <
    then_branch = t () => (float[] r) { zero = Constant<value = int64[1] {0}>()  r = Squeeze(x, zero) },
    else_branch = e () => (float[] r) { r = Transpose(x) }>
}"""

CONSTANTS = """
g (float[2] x) => (float[] y) {
  total = ReduceSum<keepdims = 0>(x)
  zero = Constant<value = float {0}>()
  is_positive = Greater(total, zero)
  w = If(is_positive) <
    then_branch = t () => (float[2] r) { k = Constant<value = float[2] {1, 2}>()  r = Neg(k) },
    else_branch = e () => (float[2] r) { k = Constant<value = float[2] {5, 7}>()  r = Neg(k) }>
  v = Neg(w)
  y = Mul(x, v)
}"""

SEARCHING = """
g (float[n] x) => (int64[] found) {
  yes = Constant<value = bool {1}>()
  start = Constant<value = int64 {0}>()
  found = Loop("", yes, start) <body = b (int64 i, bool c, int64 last) => (bool more, int64 i) {
    item = Gather(x, i)
    zero = Constant<value = float {0}>()
    more = Greater(item, zero)
  }>
}"""

SEQUENCES = """
g (float[n, 2] x) => (float[] y, float[] last, int64 count) {
  rows = SplitToSequence<keepdims = 0>(x)
  n = SequenceLength(rows)
  none = SequenceEmpty()
  made = Loop(n, "", none) <body = b (int64 i, bool c, seq(float[]) some) => (bool c, seq(float[]) more) {
    row = SequenceAt(rows, i)
    one = Constant<value = int64[1] {1}>()
    times = Add(i, one)
    part = Tile(row, times)
    front = Constant<value = int64 {0}>()
    longer = SequenceInsert(some, part, front)
    more = Identity(longer)
  }>
  y = ConcatFromSequence<axis = 0>(made)
  fewer = SequenceErase(made)
  end = Constant<value = int64 {-1}>()
  last = SequenceAt(fewer, end)
  count = SequenceLength(fewer)
}"""

SCANNING = """
g (float[2, n] x) => (float[] y, float[] sums) {
  zeros = Constant<value = float[2] {0, 0}>()
  y, sums = Scan(zeros, x) <
    num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
    scan_output_axes = [1], scan_output_directions = [1],
    body = b (float[2] total, float[2] column) => (float[2] more, float[2] shown) {
      more = Add(total, column)
      shown = Identity(more)
  }>
}"""


def halving(x):
    steps = [x / 2]
    while steps[-1].max() > 2:
        steps.append(steps[-1] / 2)
    return steps[-1], np.stack(steps)


def nested(x, n):
    y, sums = x, []
    for i in range(n):
        for _ in range(i):
            y = -y if y.min() > 2 else y + x * i
        sums.append(y.sum())
    return y, np.float32(sums).reshape(n, 1)


def growing(x):
    x = np.tile(x, 2)
    return (x,) if x.sum() >= 100 else growing(x)


def sequences(x):
    parts = [np.tile(row, number + 1) for number, row in enumerate(x)][::-1]
    return np.concatenate(parts), parts[-2], np.int64(len(x) - 1)


def floats(*numbers):
    return np.float32(numbers)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


# Each has its text, its meaning, and calls that take different paths.
MODELS = {
    "halving": (HALVING, halving, [(floats(9, 1),), (floats(1, 700),), (floats(1, 2),), (floats(9, 3),)]),
    "nested": (NESTED, nested, [(floats(1, 2), 4), (floats(1, 2), 0), (floats(3, 4), 3)]),
    "growing": (GROWING, growing, [(floats(1),), (floats(30),)]),
    "by shape": (BY_SHAPE, lambda x: [x[0] if len(x) == 1 else x.T], [(ramp(1, 3),), (ramp(2, 3),)]),
    "constants": (
        CONSTANTS,
        lambda x: [x * (floats(1, 2) if x.sum() > 0 else floats(5, 7))],
        [(floats(1, 2),), (floats(1, -2),), (floats(3, 2),)],
    ),
    # A round beyond the last would read outside x.
    "searching": (SEARCHING, lambda x: [np.argmax(x <= 0)], [(floats(1, 1, 1, 1, 0),), (floats(0, 1),)]),
    "sequences": (SEQUENCES, sequences, [(ramp(3, 2),), (ramp(2, 2),)]),
    "scanning": (SCANNING, lambda x: [x.sum(1), x[:, ::-1].cumsum(1)[:, ::-1]], [(ramp(2, 3),), (ramp(2, 0),)]),
}


def saved(folder, text, opset=18):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>\n{text}'), folder / "model.onnx")
    return folder / "model.onnx"


def opened(folder, text, **options):
    return vkviz.Session(vkviz.load(saved(folder, text)), **options)
