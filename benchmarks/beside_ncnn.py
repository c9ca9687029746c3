"""Time two networks on vkviz and on ncnn's Vulkan path, in turns and on the same device.

python benchmarks/beside_ncnn.py FOLDER

It needs `pip install ncnn`. FOLDER has resnet50.param and mobilenet_v2.param from ncnn's own benchmark.
"""

import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import ncnn
import numpy as np
from common import MODELS, argument_parser, judged, scratch_folder, unpacked

import vkviz
from vkviz.cli.printing import print_table

NETWORKS = "resnet50", "mobilenet_v2"
TURNS = 5


def ncnn_call(definition: Path, device: str) -> Callable[[], object]:
    """In float32, with the empty weights that its benchmark uses."""
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.set_vulkan_device([ncnn.get_gpu_info(each).device_name() for each in range(ncnn.get_gpu_count())].index(device))
    net.load_param(str(definition))
    net.load_model(ncnn.DataReaderFromEmpty())
    image = ncnn.Mat(np.full((3, 224, 224), 0.01, np.float32)).clone()

    def call() -> None:
        with net.create_extractor() as extractor:
            extractor.input(net.input_names()[0], image)
            status, _ = extractor.extract(net.output_names()[0])
        assert status == 0

    return call


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device")
    options = parser.parse_args()
    rows, all_right = [], True
    with scratch_folder() as folder:
        for name in NETWORKS:
            with vkviz.Session(vkviz.load(unpacked(name, folder)), device=options.device) as session:
                session.set_input_file(MODELS / name / "inputs.npz")
                verdict = judged(session, session.run()["output_0"], MODELS / name / "expected.npz")
                peer = ncnn_call(options.folder / f"{name}.param", session.device.name)
                with session.calling_again() as own:
                    turns = [[timeit.timeit(call, number=1) for call in (own, peer)] for _ in range(TURNS)]
            own_ms, peer_ms = (statistics.median(each) * 1e3 for each in zip(*turns, strict=True))
            all_right &= verdict.ok
            rows.append([name, "right" if verdict.ok else "WRONG", f"{own_ms:.1f}", f"{peer_ms:.1f}"])
            rows[-1].append(f"{peer_ms / own_ms:.1f}x")
    print_table([session.device.name, "", "ms", "ncnn", "speed-up"], rows, right=["ms", "ncnn", "speed-up"])
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
