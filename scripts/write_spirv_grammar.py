"""Derive vkviz's table of SPIR-V from Khronos's grammar, which the package spirv-headers installs.

python scripts/write_spirv_grammar.py /usr/include/spirv/unified1
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

TABLE = Path(__file__).parents[1] / "runtime/vkviz_runtime/spirv/grammar.json"
CREDIT = (
    "Names, numbers and operand kinds of SPIR-V {major_version}.{minor_version}, revision {revision}, from the grammar "
    "in SPIRV-Headers (The Khronos Group Inc., MIT licence). Written by scripts/write_spirv_grammar.py."
)


def operand_name(operand: dict[str, str]) -> str:
    """`Sampled Image` is sampled_image, and `Argument 0, Argument 1, ...` is arguments."""
    name, comma, _ = operand.get("name", operand["kind"].removeprefix("Id")).partition(",")
    if comma:
        name = re.sub(r"\d", "", name).strip() + "s"
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def signature(operands: list[dict[str, str]]) -> str:
    """Such as `pointer:IdRef memory_access:MemoryAccess?`. A name that comes again gets a number."""
    names = [operand_name(each) for each in operands]
    spelled = []
    for at, (name, operand) in enumerate(zip(names, operands, strict=True)):
        unique = f"{name}_{at}" if name in names[:at] else name
        spelled.append(f"{unique}:{operand['kind']}{operand.get('quantifier', '')}")
    return " ".join(spelled)


def enumerants(kind: dict[str, Any]) -> dict[int, str]:
    return {
        int(str(each["value"]), 0): f"{each['enumerant']} {signature(each.get('parameters', []))}".strip()
        for each in kind["enumerants"]
    }


def table(folder: Path) -> dict[str, Any]:
    core, glsl = (
        json.loads((folder / f"{name}.grammar.json").read_text(encoding="utf-8"))
        for name in ("spirv.core", "extinst.glsl.std.450")
    )

    def kinds(category: str) -> list[dict[str, Any]]:
        return [each for each in core["operand_kinds"] if each["category"] == category]

    return {
        "credit": CREDIT.format(**core),
        "instructions": {
            each["opcode"]: f"{each['opname']} {signature(each.get('operands', []))}".strip()
            for each in core["instructions"]
        },
        "extended": {"GLSL.std.450": {each["opcode"]: each["opname"] for each in glsl["instructions"]}},
        "values": {each["kind"]: enumerants(each) for each in kinds("ValueEnum")},
        "masks": {each["kind"]: enumerants(each) for each in kinds("BitEnum")},
        "pairs": {each["kind"]: each["bases"] for each in kinds("Composite")},
    }


if __name__ == "__main__":
    (headers,) = sys.argv[1:]
    TABLE.write_text(json.dumps(table(Path(headers)), indent=0) + "\n", encoding="utf-8")
