"""The rows of every domain. An operator outside the standard one is called `domain.Name`."""

from vkviz.formats.draft import Table
from vkviz.formats.onnx.control import CONTROL_ROWS
from vkviz.formats.onnx.learning import LEARNING
from vkviz.formats.onnx.microsoft import MICROSOFT, NCHWC
from vkviz.formats.onnx.quantized import MICROSOFT_QUANTIZED, QUANTIZED
from vkviz.formats.onnx.sampling import SAMPLING
from vkviz.formats.onnx.signals import SIGNALS
from vkviz.formats.onnx.table import ONNX
from vkviz.formats.onnx.vision import VISION

ROWS: Table = {
    **ONNX,
    **SIGNALS,
    **VISION,
    **SAMPLING,
    **LEARNING,
    **CONTROL_ROWS,
    **QUANTIZED,
    "SimplifiedLayerNormalization": ONNX["RMSNormalization"],  # onnxruntime's own, which it puts in the standard domain
    **{f"com.microsoft.{name}": row for name, row in (MICROSOFT | MICROSOFT_QUANTIZED).items()},
    **{f"com.microsoft.nchwc.{name}": row for name, row in NCHWC.items()},
}
