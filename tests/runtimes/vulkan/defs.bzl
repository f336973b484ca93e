"""The settings for tests that run the Vulkan plugin."""

VULKAN_DATA = [
    "//devices/vulkan:libmegcore_vulkan.so",
    "//tests/runtimes/vulkan:drivers",
]

def vulkan_env(gpu):
    """One driver alone, whatever others the machine has.

    Args:
      gpu: "lavapipe", or one of shim_gpus.h for lavapipe in that disguise.

    Returns:
      The environment variables.
    """
    return {
        "MEGCORE_PLUGINS": "devices/vulkan/libmegcore_vulkan.so",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "SHIM_GPU": gpu,
        "VK_ICD_FILENAMES": "tests/runtimes/vulkan/%s.json" % ("lavapipe" if gpu == "lavapipe" else "shim"),
    }
