"""Small jobs for a machine that fails."""

import numpy as np

import vkviz
from support import CORPUS

MODEL = CORPUS / "trunc_division"
CHECKED_RUN = "run", MODEL / "model.pte", "--inputs", MODEL / "inputs.npz", "--expect", MODEL / "expected.npz"


def ones(rows):
    return {"x": np.ones((rows, 8), np.float32)}


def doubling():
    graph = vkviz.Graph()
    graph.output(graph.input("x", (3, 8)).mul(2, name="twice").neg())
    return graph


def assert_doubles(session, rows):
    assert (session.run(ones(rows))["output_0"] == -2).all()


def child_of(session):
    return session.runner.executor.process.pid


def assert_fails_clearly(status, complaint, words):
    assert status == 3, complaint
    assert complaint.startswith("vkviz: ")
    assert words in complaint.partition("\n")[0]
