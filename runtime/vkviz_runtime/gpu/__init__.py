"""Run a Trace on Vulkan. Nothing here knows an operator, and nothing elsewhere imports `vulkan`."""
