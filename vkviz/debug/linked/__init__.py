"""A capture of ExecuTorch's runtime as a Run of its model."""
