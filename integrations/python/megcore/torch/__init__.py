"""megcore in PyTorch: as a device of its own, or as the allocator of one of PyTorch's.

The first call on a machine compiles a small adapter for the installed PyTorch, which needs a C++
compiler. No call can be undone, and repeating one does nothing.
"""

from ._allocators import use_cpu_allocator, use_cuda_allocator, use_npu_allocator

__all__ = ["use_cpu_allocator", "use_cuda_allocator", "use_npu_allocator"]
