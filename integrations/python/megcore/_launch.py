"""A kernel's arguments, and packing them for the core. PyTorch's native operators come this way."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any

from . import _abi, _dlpack, _dtype, _layout
from ._buffer import Buffer, as_buffer

_LAUNCH_BYTES = ctypes.sizeof(_abi.Launch)


class Range:
    """Memory that a kernel uses, and how. Made by `reads`, `writes` and `updates`."""

    __slots__ = ("_fields", "_owner")

    def __init__(self, memory: Any, access: int) -> None:
        self._owner: Any = memory
        if type(memory) is tuple:
            if len(memory) != 2:
                raise TypeError("a range of memory is a pair of an address and a size in bytes")
            self._owner, self._fields = None, (*memory, access, 0, 0)
            return
        if isinstance(memory, Buffer) or not _is_on_torch_device(memory):
            self._owner = memory = as_buffer(memory)
            address, strides, bits = memory.address, memory.strides, memory._layout.element_bits
        elif _dlpack.is_lazy(memory):
            raise ValueError("a kernel cannot see a view's lazy negation or conjugation")
        else:
            address, strides, bits = memory.data_ptr(), memory.stride(), memory.element_size() * 8
        rows = _layout.rows(memory.shape, strides, bits)
        if rows is None:
            raise ValueError(
                f"the shape {tuple(memory.shape)} with the strides {strides} is neither dense nor "
                "equally spaced rows; make it contiguous"
            )
        self._fields = (address, rows[0], access, rows[1], rows[2])

    def __repr__(self) -> str:
        address, size, access, count, pitch = self._fields
        verb = ("reads", "writes", "updates")[(access & _abi.megcoreAccessReadWrite) - 1]
        rows = f"{count} rows, {pitch} bytes apart, of " if count else ""
        return f"<megcore.Range that {verb} {rows}{size} bytes at {address:#x}>"


def _is_on_torch_device(memory: Any) -> bool:
    return getattr(getattr(memory, "device", None), "type", None) == "megcore"


def reads(memory: Any, *, some: bool = False) -> Range:
    """A `Buffer`, a tensor or an (address, size in bytes) pair that the kernel only reads.

    The memory must be dense, in any order of its dimensions, or be equally spaced rows, such as
    some columns of a matrix. The kernel gets the address of the first element, and no strides.
    With `some`, it touches only bytes that the caller cannot name, as a gather does.

    Only a `Buffer` is ordered with other queues. An array or tensor is kept alive, and a pair is
    not. On a borrowed queue, a tensor of PyTorch's megcore device follows PyTorch's stream rules.
    """
    return Range(memory, _abi.megcoreAccessReadSome if some else _abi.megcoreAccessRead)


def writes(memory: Any, *, some: bool = False) -> Range:
    """As `reads`, for memory that the kernel only writes."""
    return Range(memory, _abi.megcoreAccessWriteSome if some else _abi.megcoreAccessWrite)


def updates(memory: Any, *, some: bool = False) -> Range:
    """As `reads`, for memory that the kernel reads and writes."""
    return Range(memory, _abi.megcoreAccessReadWriteSome if some else _abi.megcoreAccessReadWrite)


def _format(kind: Any) -> str:
    if issubclass(kind, ctypes.Structure):
        return "".join(_format(field[1]) for field in _abi.fields(kind))
    if issubclass(kind, ctypes.Array):
        return _format(kind._type_) * int(kind._length_)
    # "P" would take a negative address.
    return "N" if kind is ctypes.c_void_p else str(kind._type_)


@functools.cache
def _packing(count: int) -> tuple[Any, Any]:
    """For a launch with its arguments behind it. This is several times faster than ctypes."""
    if count > _abi.MEGCORE_MAX_LAUNCH_ARGUMENTS:
        raise ValueError(f"a launch takes {_abi.MEGCORE_MAX_LAUNCH_ARGUMENTS} arguments at most")
    packer = struct.Struct(_format(_abi.Launch) + _format(_abi.Argument) * count)
    return packer.pack_into, ctypes.c_uint64 * (packer.size // 8)


def _axes(sizes: int | Sequence[int]) -> tuple[int, ...]:
    """The number of dimensions, and then three sizes."""
    if not isinstance(sizes, (tuple, list)):
        return 1, sizes, 1, 1  # type: ignore[return-value]
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"a grid or block has one to three dimensions, not {len(sizes)}")
    return (len(sizes), *sizes, 1, 1)[:4]


def _value(argument: Any, index: int) -> Any:
    content = _dtype.bytes_of(argument)
    if content is None:
        raise TypeError(
            f"argument {index} is of the type {type(argument).__name__}. Give a value a width, as "
            "with ctypes.c_int32 or numpy.float32, and pass memory through megcore.reads, writes "
            "or updates"
        )
    return ctypes.create_string_buffer(content, len(content))


def pack(
    function: int,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    arguments: tuple[Any, ...],
    shared_bytes: int,
) -> Any:
    """A megcoreLaunch_t, which holds the values that it points to."""
    pack_into, storage = _packing(len(arguments))
    launch = storage()
    launch.values = values = []
    fields: list[int] = []
    for index, argument in enumerate(arguments):
        if type(argument) is Range:
            fields += argument._fields
            continue
        value = argument if isinstance(argument, _dtype.CTYPES) else _value(argument, index)
        values.append(value)
        fields += ctypes.addressof(value), ctypes.sizeof(value), _abi.megcoreAccessValue, 0, 0
    blocks, threads = _axes(grid), _axes(block)
    if 0 in threads:
        raise ValueError(f"the block {block} has no threads")
    head = _LAUNCH_BYTES, function, max(blocks[0], threads[0]), *blocks[1:], *threads[1:]
    behind = ctypes.addressof(launch) + _LAUNCH_BYTES
    try:
        pack_into(launch, 0, *head, shared_bytes, behind, len(arguments), *fields)
    except (struct.error, OverflowError):
        raise ValueError(
            "the grid, the block, shared_bytes, addresses and sizes must be integers from 0 up"
        ) from None
    return launch
