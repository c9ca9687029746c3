"""The rows of every domain. An operator outside the standard one is called `domain.Name`."""

from vkviz.formats.draft import Table
from vkviz.formats.onnx.microsoft import MICROSOFT
from vkviz.formats.onnx.table import ONNX

ROWS: Table = ONNX | MICROSOFT
