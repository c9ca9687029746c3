"""Tensors, textures and work groups as grids of coloured cells. Nothing here touches the window."""
