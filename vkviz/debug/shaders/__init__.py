"""Users' shaders: put them on nodes, write ones to start from, and look inside their dispatches."""
