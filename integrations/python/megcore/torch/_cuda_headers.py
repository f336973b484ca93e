"""Finds the CUDA runtime's headers, which PyTorch's include, also where there is no toolkit."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from .._library import Error

_SYSTEM = Path("/usr/include")


def _folders() -> list[Path]:
    """Those of pip's packages come first, since PyTorch's wheel was built with them."""
    packages = [Path(entry) for entry in sys.path]
    named = [Path(os.environ[x]) for x in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(x)]
    toolkits = [Path(sys.prefix), *named, Path("/usr/local/cuda")]
    searches = [
        *((root, "nvidia/cu*/include") for root in packages),
        *((root, pattern) for root in toolkits for pattern in ("targets/*/include", "include")),
        # NVIDIA's wheel of the runtime lacks crt/. Triton's has it, and comes with PyTorch's.
        *((root, "triton/backends/nvidia/include") for root in packages),
    ]
    return [*(x for root, pattern in searches for x in sorted(root.glob(pattern))), _SYSTEM]


def _major_version(folder: Path) -> int | None:
    header = folder / "cuda_runtime_api.h"
    text = header.read_text(errors="replace") if header.is_file() else ""
    found = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", text)
    return int(found[1]) // 1000 if found else None


def options(major: int) -> tuple[str, ...]:
    """The compiler's options for a PyTorch that was built with this major version of CUDA."""
    folders = _folders()
    matching = [x for x in folders if _major_version(x) == major]
    crt = [x for x in [*matching, *folders] if (x / "crt/host_config.h").is_file()]
    if not matching or not crt:
        wheels = (
            "nvidia-cuda-runtime-cu12 nvidia-cuda-nvcc-cu12"
            if major == 12
            else f"'nvidia-cuda-runtime=={major}.*' 'nvidia-cuda-crt=={major}.*'"
        )
        raise Error(
            f"cannot find {'crt/host_config.h' if matching else 'cuda_runtime_api.h'} of CUDA "
            f"{major}; run `pip install {wheels}`, install conda's cuda-cudart-dev and cuda-crt, "
            "or set CUDA_HOME to a toolkit"
        )
    # Naming the system's folder would upset the order of the C++ library's own headers.
    chosen = [x for x in dict.fromkeys([matching[0], crt[0]]) if x != _SYSTEM]
    return ("-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", *(f"-isystem{x}" for x in chosen))
