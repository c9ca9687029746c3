"""Dynamic sizes, which a .pt2 writes as SymPy text."""

import ast
import math
from typing import Any

from vkviz.formats.pt2 import schema
from vkviz_runtime.graph import Dim, Size

_UNBOUNDED = 2**31


def hinted(size: schema.Tagged) -> int:
    """A size that depends on the data has no example."""
    example = example_of(size)
    return 1 if example is None else int(example)


def example_of(number: schema.Tagged) -> Any:
    """A fixed int, bool or float, or the one that the example had, if the file says."""
    tag, content = schema.untag(number)
    hint = content.get("hint") if tag == "as_expr" else number
    return schema.untag(hint)[1] if hint else None


def is_dense(meta: schema.TensorMeta) -> bool:
    shape = list(map(hinted, meta.sizes))
    return all(size == 1 or hinted(meta.strides[dim]) == math.prod(shape[dim + 1 :]) for dim, size in enumerate(shape))


def tie_of(size: schema.Tagged) -> Size | None:
    """The size as `scale * symbol + offset`, the only form that an input's may have."""
    tag, content = schema.untag(size)
    try:
        tie = _linear(ast.parse(content["expr_str"], mode="eval").body) if tag == "as_expr" else None
    except SyntaxError as error:
        raise ValueError("a dynamic size is not an expression") from error
    return tie if tie and tie.dim and tie.scale > 0 else None


def dim_of(tie: Size, example: int, ranges: dict[str, schema.Range]) -> Dim:
    allowed = ranges.get(tie.dim, schema.Range())
    # The exporter writes 2 for a size that it assumed not to be 0 or 1, and then runs those all the same.
    lowest = allowed.min_val if allowed.min_val and allowed.min_val > 2 else 1
    highest = allowed.max_val if allowed.max_val is not None and allowed.max_val < _UNBOUNDED else None
    return Dim(tie.dim, (example - tie.offset) // tie.scale, lowest, highest)


def _linear(term: ast.expr) -> Size | None:
    match term:
        case ast.Constant(int(number)):
            return Size("", 0, number)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return Size("", 0, -number)
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return Size(name)
        case ast.Call(ast.Name("Integer"), [number_term]):
            return _linear(number_term)
        case ast.Call(ast.Name("Add" | "Mul" as operation), [left, right]):
            a, b = _linear(left), _linear(right)
            if a is None or b is None or (a.dim and b.dim):
                return None
            if operation == "Add":
                return Size(a.dim or b.dim, a.scale + b.scale, a.offset + b.offset)
            return Size(a.dim or b.dim, a.scale * b.offset + b.scale * a.offset, a.offset * b.offset)
    return None
