"""Recognise a tensor of one run in another, by a sample of its elements."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vkviz.debug.magnitudes import masks_in
from vkviz_runtime.tensor import Array, Shape

SAME = 0.02  # the distance within which two tensors are taken for one
_SAMPLES = 256


class Fingerprint(NamedTuple):
    name: str
    shape: Shape
    sample: Array


def fingerprint(name: str, array: Array) -> Fingerprint:
    sample = np.asarray(array.flat[np.random.default_rng(0).integers(array.size, size=_SAMPLES)], np.float64)
    return Fingerprint(name, array.shape, np.where(masks_in(sample), np.nan_to_num(np.sign(sample)), sample))


def distances(theirs: Sequence[Fingerprint], ours: Sequence[Fingerprint]) -> tuple[Array, Array]:
    """For each pair: their distance, which is infinite for unlike shapes, and the share of elements that agree."""
    distance, agreement = (
        np.full((len(theirs), len(ours)), np.inf, np.float32),
        np.zeros((len(theirs), len(ours)), np.float32),
    )
    columns = defaultdict(list)
    for column, each in enumerate(ours):
        columns[each.shape].append(column)
    samples = {shape: np.stack([ours[column].sample for column in among]) for shape, among in columns.items()}
    for row, (_, shape, sample) in enumerate(theirs):
        if shape in samples:
            differences, sizes = np.abs(samples[shape] - sample), np.maximum(np.abs(samples[shape]), np.abs(sample))
            distance[row, columns[shape]] = np.linalg.norm(differences, axis=1) / (
                np.linalg.norm(sizes, axis=1) + 1e-30
            )
            agreeing = ((differences <= SAME * sizes) & (sizes > 0)).sum(1)
            agreement[row, columns[shape]] = agreeing / np.maximum((sizes > 0).sum(1), 1)
    return distance, agreement
