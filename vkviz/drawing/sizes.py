"""Lengths in a drawing, in pixels at full size."""

HALF_WIDTH, HALF_HEIGHT = 98.0, 18.0  # of a box, unless its layout fits it to its text
PITCHES = {1: (214.0, 78.0), 0: (370.0, 62.0), None: (230.0, 74.0)}  # a drawing's units, by the axis of flow
TITLE_HEIGHT = 22.0  # of a frame
