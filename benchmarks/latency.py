"""Check each benchmark model's answer, and time it from inputs to outputs.

python benchmarks/latency.py [NAME ...] [--dispatches] [--precision fp16] [--storage ...]
"""

import sys
from collections import defaultdict
from itertools import product

import numpy as np
from common import MODELS, argument_parser, judged, scratch_folder, unpacked

import vkviz
from vkviz.cli.printing import print_table, times
from vkviz.debug.profiling import Profile, profile

# Milliseconds that ExecuTorch 1.4.1's Vulkan runtime took for the same files on an H100 80GB, driver 580.159.
EXECUTORCH_ON_H100 = {
    "layer_norm": 17.5,
    "log_softmax": 1.42,
    "add": 1.28,
    "group_norm": 20.0,
    "split": 2.87,
    "resnet50": 8.83,
    "mobilenet_v2": 2.14,
    "minilm": 2.71,
}


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(EXECUTORCH_ON_H100))
    parser.add_argument("--dispatches", action="store_true", help="also show where the time goes")
    for option in ("--device", "--precision", "--storage", "--packing"):
        parser.add_argument(option)
    options = vars(parser.parse_args())
    names, show_dispatches = options.pop("names"), options.pop("dispatches")

    rows, all_right = [], True
    with scratch_folder() as folder:
        for name, suffix in product(names, (".pte", ".onnx", ".pt2")):
            if not (MODELS / name / f"model{suffix}.xz").exists():
                continue
            file = unpacked(name, folder, suffix)
            title = file.name.removesuffix(".pte")
            with vkviz.Session(vkviz.load(file), **options) as session, np.load(MODELS / name / "inputs.npz") as given:
                session.set_inputs(dict(zip(session.shapes, given.values(), strict=True)))
                verdict = judged(session, session.run()["output_0"], MODELS / name / "expected.npz")
                measured = profile(session)
            if show_dispatches:
                print_dispatches(title, measured)
            all_right &= verdict.ok
            peer, ms = EXECUTORCH_ON_H100[name], measured.latency_ms
            comparison = [peer, f"{peer / ms:.2f}x"] if "H100" in session.device.name else ["", ""]
            rows.append(
                [title, f"{verdict.max_error:.1e}", "right" if verdict.ok else "WRONG", f"{ms:.3f}", *comparison]
            )
    print(session.device.name)
    print_table(["model", "error", "", "ms", "ExecuTorch", "speed-up"], rows, right=["ms", "ExecuTorch", "speed-up"])
    return 0 if all_right else 1


def print_dispatches(name: str, measured: Profile) -> None:
    alike = defaultdict(list)
    for dispatch, ms in measured.gpu_ms.items():
        alike[dispatch.shader.name, times(dispatch.global_size), times(dispatch.local_size)].append(ms * 1e3)
    slowest = sorted(alike.items(), key=lambda item: -sum(item[1]))[:12]
    rows = ([*key, len(each), f"{np.mean(each):.1f}", f"{sum(each):.0f}"] for key, each in slowest)
    print_table([name, "global", "local", "count", "µs each", "µs"], rows, right=["count", "µs each", "µs"])
    print()


if __name__ == "__main__":
    sys.exit(main())
