"""What the exporting scripts do to a model before they export it, and to its files afterwards."""

import re
import zipfile

import numpy as np
import onnx
import torch


@torch.no_grad()
def randomise(model):
    """Fresh models have zero biases and tiny weights, which would hide mistakes."""
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1 and parameter[0].numel() > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        else:
            parameter.normal_(0 if "bias" in name else 1, 0.2)
    return model.eval()


def save_call(folder, suffix, model, inputs, precision):
    with torch.no_grad():
        answers = model(*(x.to(precision) if x.is_floating_point() else x for x in inputs))
    answers = [
        x.float() if x.is_floating_point() else x for x in (answers if isinstance(answers, tuple) else [answers])
    ]
    np.savez_compressed(folder / f"inputs{suffix}.npz", **{f"input_{i}": x.numpy() for i, x in enumerate(inputs)})
    np.savez_compressed(folder / f"expected{suffix}.npz", **{f"output_{i}": x.numpy() for i, x in enumerate(answers)})


def without_folders(text):
    return re.sub(r'(File \\?")[^"]*?/(?:site-packages/([^"]*)|([^"/]*))"', r'\1\2\3"', text)


def drop_local_paths(path):
    """Stack traces name the folders of the machine that exported."""
    if path.suffix == ".onnx":
        model = onnx.load(path)
        for entry in (entry for node in model.graph.node for entry in node.metadata_props):
            entry.value = without_folders(entry.value)
        onnx.save(model, path)
    elif path.suffix == ".pt2":
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in entries.items():
                archive.writestr(name, without_folders(data.decode()) if name.endswith(".json") else data)
