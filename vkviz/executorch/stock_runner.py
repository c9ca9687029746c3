"""How `executor_runner` is called, and what to take from the log of any runner."""

import re
from pathlib import Path

STOCK_ARGUMENTS = "--model_path {model} --inputs {inputs} --output_file {outputs}"
MISSING_OPERATOR = "Missing operator"

_DECORATION = re.compile(r"^\s*(what\(\):|[A-Z] [\d:.]+ executorch:\S+\])?\s*")
_COMPLAINT = re.compile(
    r"fail|error|missing|exception|assert|abort|cannot|could not|unable|invalid|unsupported|\bnot\b|\bno\b", re.I
)
_CHATTER = re.compile(r"[DI] [\d:.]+ executorch:|terminate called|\(no backtrace|Aborted|\s*$")
_LAST_LINES, _LAST_BYTES, _LONGEST_MESSAGE = 4, 2**16, 700


def last_words(log: Path) -> str:
    """The lines that complain, or else the last."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LAST_BYTES, 0))
        lines = file.read().decode(errors="replace").splitlines()
    said = list(dict.fromkeys(_DECORATION.sub("", line).strip() for line in lines if not _CHATTER.match(line)))
    message = " | ".join(list(filter(_COMPLAINT.search, said))[-_LAST_LINES:] or said[-1:])
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."
