"""Rewrite docs/graph.schema.json from the format's entries and the operators' declarations."""

import json
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from vkviz.formats.graph_json.entries import GraphEntry, OddFloat, RefEntry
from vkviz_runtime.ops import REGISTRY, Operator
from vkviz_runtime.ops.control import CONTROL, Control

PAGE = Path(__file__).parents[1] / "docs" / "graph.schema.json"
_REFERENCE, _ODD_FLOAT = ({"$ref": f"#/$defs/{each.__name__}"} for each in (RefEntry, OddFloat))


def page() -> str:
    """Each operator's rule on one line, so that a diff shows which changed."""
    schema = graph_schema()
    node = schema["$defs"]["NodeEntry"]
    rules, node["allOf"] = node["allOf"], ["RULES"]
    return json.dumps(schema, indent=1).replace('"RULES"', ",\n    ".join(map(json.dumps, rules))) + "\n"


def graph_schema() -> dict[str, Any]:
    (graph, *_), definitions = msgspec.json.schema_components([GraphEntry, RefEntry, OddFloat])
    node = definitions["NodeEntry"]
    node["properties"]["op"] = {"enum": [*sorted(REGISTRY | CONTROL), None]}
    node["allOf"] = [
        {"if": {"properties": {"op": {"const": kind}}}, "then": {"properties": {"attributes": _attributes(declared)}}}
        for kind, declared in sorted((REGISTRY | CONTROL).items())
    ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **graph, "$defs": definitions}


def _attributes(declared: type[Operator | Control]) -> dict[str, Any]:
    """None is required, as a graph that is not finished can be saved."""
    hints = get_type_hints(declared)
    properties = {name: _widened(msgspec.inspect.type_info(hints[name])) for name in declared.__match_args__}
    return {"properties": properties, "additionalProperties": False}


def _widened(kind: msgspec.inspect.Type) -> dict[str, Any]:
    """Any attribute or item may be the content of a value, and files blur 1, 1.0 and true."""
    options = [option for each in getattr(kind, "types", [kind]) for option in _options(each)] + [_REFERENCE]
    return {"anyOf": [each for at, each in enumerate(options) if each not in options[:at]]}


def _options(kind: msgspec.inspect.Type) -> list[dict[str, Any]]:
    match kind:
        case msgspec.inspect.BoolType() | msgspec.inspect.IntType():
            return [{"type": ["integer", "boolean"]}]
        case msgspec.inspect.FloatType():
            return [{"type": ["number", "boolean"]}, _ODD_FLOAT]
        case msgspec.inspect.StrType():
            return [{"type": "string"}]
        case msgspec.inspect.NoneType():
            return [{"type": "null"}]
        case msgspec.inspect.LiteralType(values=values):
            return [{"enum": list(values)}]
        case msgspec.inspect.EnumType(cls=choices):
            return [{"enum": [each.value for each in choices]}]
        case msgspec.inspect.VarTupleType(item_type=item):
            return [{"type": "array", "items": _widened(item)}]
    return [{"type": ["object", "array"]}]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
