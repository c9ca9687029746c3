"""A Vulkan tensor runtime: Graph -> Plan -> tensors."""
