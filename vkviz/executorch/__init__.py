"""All that is particular to ExecuTorch, but for its file format, which `vkviz.formats.pte` reads and writes."""
