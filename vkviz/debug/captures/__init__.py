"""Debug a capture of another program: see its bytes as tensors, measure what its dispatches do, and judge them."""
