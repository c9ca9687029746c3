"""How to install what is missing, on this system."""

import sys


def _for_this_system(linux: str, macos: str) -> str:
    if sys.platform == "win32":
        return "install the Vulkan SDK from vulkan.lunarg.com and your GPU's current driver"
    return f"run: {macos}" if sys.platform == "darwin" else f"on Debian or Ubuntu, run: sudo apt-get install {linux}"


INSTALL_DRIVER = _for_this_system("libvulkan1 mesa-vulkan-drivers", "brew install vulkan-loader molten-vk")
INSTALL_COMPILER = _for_this_system("glslc", "brew install shaderc")
INSTALL_NEWER_CAPTURE_LAYER = "the Vulkan SDK from vulkan.lunarg.com has the current one"
INSTALL_CAPTURE_LAYER = (
    "on Debian 12, run: sudo apt-get install gfxreconstruct. Elsewhere, " if sys.platform == "linux" else ""
) + "install the Vulkan SDK from vulkan.lunarg.com"
INSTALL_VALIDATION = _for_this_system("vulkan-validationlayers", "brew install vulkan-validationlayers")
