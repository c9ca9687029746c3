"""Where to draw each node and edge of a graph."""
