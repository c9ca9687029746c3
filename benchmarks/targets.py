"""Run every benchmark that has a target on a GPU. The status is 1 if any answer is wrong.

python benchmarks/targets.py
"""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = [
    ["latency.py"],
    ["latency.py", "--precision", "fp16"],
    ["width.py"],
    ["interaction.py"],
    ["debugging.py"],
    ["scale.py"],
]


def main() -> int:
    failed = []
    for script, *arguments in BENCHMARKS:
        print(f"\n# {' '.join([script, *arguments])}\n", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=False).returncode:
            failed.append(script)
    print(f"\nFailed: {', '.join(failed)}" if failed else "\nEvery answer is right.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
