"""Read SPIR-V by Khronos's grammar, under the specification's names, and reflect what a compute shader uses."""
