"""Find the first wrong node, and say why it is wrong."""
