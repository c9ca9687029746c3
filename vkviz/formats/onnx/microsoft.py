"""onnxruntime's own operators on floats, which its optimisers and its language-model builder write."""

from vkviz.formats.draft import Table, call

MICROSOFT: Table = {
    "com.microsoft.Gelu": lambda x: call("gelu", x),
}
