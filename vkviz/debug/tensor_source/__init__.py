"""Users' files of tensors, as a model's inputs or outputs."""

from vkviz.debug.tensor_source.source import SOURCE_SUFFIXES, Given, TensorSource

__all__ = ["SOURCE_SUFFIXES", "Given", "TensorSource"]
