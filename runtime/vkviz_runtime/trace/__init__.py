"""Resources, commands and values, with no graph, and their replay on any executor."""
