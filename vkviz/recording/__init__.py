"""Record an unchanged program's Vulkan calls with GFXReconstruct's layer."""
