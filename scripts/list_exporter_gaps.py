"""List what an installed ExecuTorch, and the torch beside it, can write that vkviz does not read or run.

Exits with 1 if a float model can meet one of the gaps. Those of quantised models are listed apart.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from flatbuffer_schemas import schema_gaps

from vkviz.formats.aten import AtenName, known_overloads
from vkviz.formats.pt2 import archive

QUANTIZED = re.compile("quant|qparams|q[48]|qcs|int8", re.IGNORECASE)
# Random numbers have no right answer, and vkviz neither differentiates nor conjugates. `allclose` serves tests alone.
LEFT_OUT = re.compile(r"aten\.(randn?|\w+_backward|_conj_physical|allclose)\.")
CPU_KERNELS = "kernels/portable/functions.yaml"
KERNEL_NAMESPACES = ("dim_order_ops", "et_copy", "executorch_prim")


def installed_overloads() -> dict[str, tuple[str, ...]]:
    """In the form of `known_overloads`."""
    schemas = import_module("torch")._C._jit_get_all_schemas()
    return {
        str(AtenName.parse(f"{each.name}.{each.overload_name or 'default'}")): tuple(
            argument.name for argument in each.arguments if not argument.is_out
        )
        for each in schemas
    }


def spelling(operator: Any) -> str:
    """Of an operator of the edge dialect or of torch, of a Python function, or of a name."""
    if hasattr(operator, "_schema"):
        operator = f"{operator._schema.name}.{operator._schema.overload_name or 'default'}"
    elif callable(operator):
        operator = f"{operator.__module__}.{operator.__name__}"
    return str(AtenName.parse(operator))


def delegated_operators() -> set[str]:
    """What the partitioner accepts, and the backend's own operators, which its passes put in."""
    registry = import_module("executorch.backends.vulkan.op_registry").vulkan_supported_ops
    own = {name for name in installed_overloads() if name.startswith("et_vk.") and not re.search(r"[._]out\b", name)}
    return {*map(spelling, registry), *own} - {"_operator.getitem.default"}  # which never reaches a file


def operators_of_passes(package: Path) -> set[str]:
    """All that the passes name, as they may put in one that the partitioner does not list."""
    sources = [
        path for folder in ("_passes", "patterns") for path in (package / "backends/vulkan" / folder).glob("*.py")
    ]
    named = (re.findall(r"(?:exir_ops\.edge|torch\.ops)\.(\w+\.\w+\.\w+)", path.read_text("utf-8")) for path in sources)
    return {name for names in named for name in names} & installed_overloads().keys()


def cpu_operators(package: Path) -> set[str]:
    """The kernels that run what is not delegated."""
    lists = [*package.glob("kernels/portable/*.yaml"), *package.glob("kernels/quantized/*.yaml")]
    names = (re.findall(r"^- (?:op|func): ([\w:.]+)", path.read_text("utf-8"), re.MULTILINE) for path in lists)
    listed = {spelling(name if "::" in name else f"aten::{name}") for each in names for name in each}
    return listed | {name for name in installed_overloads() if name.startswith(KERNEL_NAMESPACES)}


def operator_gaps(written: set[str]) -> Iterator[str]:
    """As lines for overloads.txt. An older signature may lack the last parameters."""
    known, installed = known_overloads(), installed_overloads()
    for name in sorted(written | (known.keys() & installed.keys())):
        parameters = installed.get(name, ())
        line = f"{' '.join(name.rsplit('.', 1))}: {' '.join(parameters)}"
        if name not in known:
            yield line
        elif parameters != known[name][: len(parameters)]:
            yield f"{line}  # vkviz knows it with: {' '.join(known[name])}"


def pt2_gaps() -> Iterator[str]:
    stated = import_module("torch._export.serde.schema")
    if stated.SCHEMA_VERSION[0] != archive.SCHEMA_MAJOR:
        yield f"the .pt2 schema has the major version {stated.SCHEMA_VERSION[0]}, not {archive.SCHEMA_MAJOR}"
    for each in stated.ScalarType:
        if each.name != "UNKNOWN" and each.value not in archive.SCALAR_TYPES:
            yield f"the .pt2 element type {each.name} = {each.value}"


def show(title: str, gaps: list[str]) -> None:
    print(f"\n{title}: {len(gaps) or 'none'}", *gaps, sep="\n  ")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operators", action="store_true", help="only print what a Vulkan delegate can hold")
    only_operators = parser.parse_args().operators
    delegated = delegated_operators()
    if only_operators:
        print(*sorted(delegated), sep="\n")
        return 0
    package = Path(next(iter(import_module("executorch").__path__)))
    of_sizes = set(map(spelling, import_module("torch._export.serde.serialize")._SYM_OPS))
    written = delegated | operators_of_passes(package) | cpu_operators(package) | of_sizes
    gaps = [*operator_gaps(written), *schema_gaps(package), *pt2_gaps()]
    quantized = [gap for gap in gaps if QUANTIZED.search(gap.partition(":")[0])]
    left_out = [gap for gap in gaps if LEFT_OUT.match(gap.replace(" ", "."))]
    of_floats = [gap for gap in gaps if gap not in quantized + left_out]
    print(f"ExecuTorch {version('executorch')} and torch {version('torch')} can write {len(written)} overloads.")
    if not (package / CPU_KERNELS).exists():
        print(f"Its CPU kernels are not among them: it comes without {CPU_KERNELS}.")
    show("Gaps for float models", of_floats)
    show("Gaps for quantised models", quantized)
    show("Left out by design", left_out)
    return 1 if of_floats else 0


if __name__ == "__main__":
    sys.exit(main())
