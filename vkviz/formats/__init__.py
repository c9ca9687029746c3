"""Read models, and read and write tensors."""
