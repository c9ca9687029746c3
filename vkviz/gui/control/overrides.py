"""All that makes the run, or what it is judged against, differ from the open file."""

from collections.abc import Collection
from enum import StrEnum

from vkviz.debug.compare.baselines import REFERENCE
from vkviz.gui.control.state import AppState, ModelSnapshot
from vkviz.wording import counted, listing


class Override(StrEnum):
    PRECISION = "precision"
    STORAGE = "storage"
    PACKING = "packing"
    FLOAT32 = "float32"
    LAYOUTS = "layouts"
    LOCAL_SIZES = "local_sizes"
    SHADERS = "shaders"
    EDITS = "edits"
    INPUTS = "inputs"
    SEED = "seed"
    COMPARISON = "comparison"


def active_overrides(state: AppState) -> dict[Override, str]:
    """Each with a few words for it."""
    words = _of_model(state, state.model) if state.model else {}
    if state.capture:
        words[Override.SHADERS] = listing((path.name for path in state.capture.shaders), 2)
    if (other := state.other_run.title) != REFERENCE:
        words[Override.COMPARISON] = f"against {other}"
    return {override: text for override, text in words.items() if text}


def _of_model(state: AppState, model: ModelSnapshot) -> dict[Override, str]:
    options, experiment = model.options, model.experiment
    return {
        Override.PRECISION: str(options.precision or ""),
        Override.STORAGE: str(options.storage or ""),
        Override.PACKING: f"{options.packing}-packed" if options.packing else "",
        Override.FLOAT32: f"{counted(len(kept), 'node')} in float32" if (kept := options.float32_nodes) else "",
        Override.LAYOUTS: _of("layout", experiment.layouts),
        Override.LOCAL_SIZES: _of("local size", [node for node, _ in experiment.local_sizes]),
        Override.SHADERS: "" if state.document.is_modified else _of("shader", state.document.added_shaders),
        Override.EDITS: _of("edit", experiment.edits),
        Override.INPUTS: "other inputs" if experiment.inputs else "",
        Override.SEED: f"seed {model.seed}" if model.seed and len(experiment.inputs) < len(model.shapes) else "",
    }


def _of(noun: str, names: Collection[str]) -> str:
    if len(names) == 1:
        return f"{noun} of {next(iter(names))}"
    return counted(len(names), noun) if names else ""
