"""Captures by GFXReconstruct's layer. `reading.read` gives a `capture.Capture`."""
