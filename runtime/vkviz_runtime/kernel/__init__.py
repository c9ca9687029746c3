"""From a shader and the tensors it binds to a dispatch that any Vulkan device can run."""
