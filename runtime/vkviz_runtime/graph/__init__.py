"""What a model is, before any device is involved."""

from vkviz_runtime.graph.graph import (
    Dim,
    Format,
    Graph,
    Input,
    Node,
    Output,
    Ref,
    Region,
    Size,
    State,
    Turn,
    UserShader,
)
from vkviz_runtime.graph.weights import Weight

__all__ = [
    "Dim",
    "Format",
    "Graph",
    "Input",
    "Node",
    "Output",
    "Ref",
    "Region",
    "Size",
    "State",
    "Turn",
    "UserShader",
    "Weight",
]
