"""Rewrite docs/graph.schema.json from the format's entries and the operators' declarations."""

import json
from pathlib import Path

from vkviz.formats.graph_json.schema import graph_schema

PAGE = Path(__file__).parents[1] / "docs" / "graph.schema.json"


def page() -> str:
    """Each operator's rule on one line, so that a diff shows which changed."""
    schema = graph_schema()
    node = schema["$defs"]["NodeEntry"]
    rules, node["allOf"] = node["allOf"], ["RULES"]
    return json.dumps(schema, indent=1).replace('"RULES"', ",\n    ".join(map(json.dumps, rules))) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
