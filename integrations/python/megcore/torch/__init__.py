"""megcore in PyTorch: as a device of its own, or as the allocator of one of PyTorch's.

The first call on a machine compiles an adapter for the installed PyTorch, which needs a C++
compiler. No call can be undone, and repeating one does nothing.
"""

from ._allocators import use_cpu_allocator, use_cuda_allocator, use_npu_allocator
from ._devices import current_queue, fallback_counts
from ._operators import register_operator
from ._registration import register_device

__all__ = [
    "current_queue",
    "fallback_counts",
    "register_device",
    "register_operator",
    "use_cpu_allocator",
    "use_cuda_allocator",
    "use_npu_allocator",
]
