"""What the library is made of, and how it is compiled, for Bazel, CMake and the Python package.

Python runs this file and CMake picks out its lists, so it holds only lists of plain strings.
"""

# The library is every C file below these folders. Bazel builds the same files layer by layer.
CORE_FOLDERS = [
    "devices/atlas",
    "devices/cpu",
    "devices/cuda",
    "devices/sim",
    "hal/host",
    "hal/layout",
    "megcore",
]

# A plugin of ours takes what it needs from these.
PLUGIN_FOLDERS = ["hal/layout", "hal/plugin"]

PUBLIC_HEADER_FOLDERS = ["hal/include", "megcore/include"]

C_OPTIONS = [
    "-D_GNU_SOURCE",
    "-std=c11",
    "-fPIC",
    "-fvisibility=hidden",
    # The error handler may throw through our frames.
    "-fexceptions",
]

# Saves a jump on the way to memcpy.
CORE_OPTIONS = ["-fno-plt"]

VECTORIZED_FILES = ["hal/host/reduce.c"]

# At -O2, GCC leaves loops of unknown length scalar.
VECTORIZED_OPTIONS = ["-ftree-vectorize"]

SHARED_LIBRARY_OPTIONS = [
    # Our threads and exit hook outlive any dlclose.
    "-Wl,-z,nodelete",
    "-Wl,-z,noexecstack",
    "-Wl,-Bsymbolic-functions",
    "-Wl,--as-needed",
]

# Both are empty on glibc 2.34 and later.
LIBC = ["-pthread", "-ldl"]
