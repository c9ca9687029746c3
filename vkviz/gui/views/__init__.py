"""The views of the selection, which share one panel."""
