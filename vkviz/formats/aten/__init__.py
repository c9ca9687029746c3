"""PyTorch's operators in the runtime's terms. One table serves .pte and .pt2.

`overloads.txt` lists every overload that vkviz takes, with its parameters. No other is translated, whatever its name.

A row is a function with the operator's own signature that returns the runtime's call. Its key is the name, with the
namespace before it or the overload after it where those differ. In-place and `_copy` forms share the plain one's row.
"""

from vkviz.formats.aten.names import AtenName, known_overloads

__all__ = ["AtenName", "known_overloads"]
