"""What a model is, before any device is involved."""

from vkviz_runtime.graph.graph import Dim, Format, Graph, Input, Node, Output, Ref, Size, State, UserShader
from vkviz_runtime.graph.weights import Weight

__all__ = ["Dim", "Format", "Graph", "Input", "Node", "Output", "Ref", "Size", "State", "UserShader", "Weight"]
