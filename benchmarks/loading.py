"""Time `vkviz.load` on the same graph with small and with very large weights.

python benchmarks/loading.py
"""

import lzma
import tempfile
import time
from pathlib import Path

import onnx

import vkviz
from vkviz.cli.printing import print_table

LAYERS = 64


def chain(folder: Path, width: int, *, inline: bool) -> Path:
    """A chain of square matrix products, with weights of zeros that take no disk where they are external."""
    size, data = 4 * width * width, folder / f"{width}.bin"
    nodes, weights = [], []
    for layer in range(LAYERS):
        nodes.append(onnx.helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"x{layer + 1}"]))
        weight = onnx.TensorProto(name=f"w{layer}", dims=[width, width], data_type=onnx.TensorProto.FLOAT)
        if inline:
            weight.raw_data = bytes(size)
        else:
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value=data.name)
            weight.external_data.add(key="offset", value=str(layer * size))
        weights.append(weight)
    with data.open("wb") as file:
        file.truncate(LAYERS * size)
    first, last = (
        onnx.helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, [1, width]) for at in (0, LAYERS)
    )
    path = folder / f"{width}-{inline}.onnx"
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "chain", [first], [last], weights)), path)
    return path


def best_milliseconds(path: Path) -> float:
    def once() -> float:
        started = time.perf_counter()
        vkviz.load(path)
        return time.perf_counter() - started

    return min(once() for _ in range(5)) * 1e3


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "resnet50.pte").write_bytes(
            lzma.decompress((Path(__file__).parent / "models/resnet50/model.pte.xz").read_bytes())
        )
        files = {
            "ONNX, 1 MiB inline": chain(folder, 64, inline=True),
            "ONNX, 1 GiB inline": chain(folder, 2048, inline=True),
            "ONNX, 4 GiB external": chain(folder, 4096, inline=False),
            "resnet50.pte, 97 MiB": folder / "resnet50.pte",
        }
        print_table(
            ["file", "ms"], ([label, f"{best_milliseconds(path):.1f}"] for label, path in files.items()), ["ms"]
        )


if __name__ == "__main__":
    main()
