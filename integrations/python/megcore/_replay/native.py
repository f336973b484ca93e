"""The functions and structs of integrations/python/replay.c."""

from __future__ import annotations

import ctypes
import enum
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_ssize_t, c_uint64, c_void_p

from .._library import PACKAGE


class Kind(enum.IntEnum):
    NONE = 0
    PICKLE = 1
    JSON = 2
    ASCEND = 3
    LIFETIMES = 4
    GZIP = 5


class Foreign(ctypes.Structure):
    _fields_ = [("kind", c_int), ("delimiter", ctypes.c_char), ("line", c_size_t)]


class Input(ctypes.Structure):
    _fields_ = [("path", c_char_p), ("device", c_char_p), ("descriptor", c_int)]


class Origin(ctypes.Structure):
    _fields_ = [
        ("device", c_char_p),
        ("place", c_char_p),
        ("notes", POINTER(c_char_p)),
        ("streams", POINTER(ctypes.c_uint16)),
        ("stream_count", c_size_t),
        ("earlier_blocks", c_size_t),
        ("peak_reserved", c_size_t),
        ("peak_live", c_size_t),
    ]


class Steps(ctypes.Structure):
    _fields_ = [
        ("sizes", c_void_p),
        ("blocks", c_void_p),
        ("places", c_void_p),
        ("block_count", c_size_t),
        ("step_count", c_size_t),
    ]


Loader = ctypes.CFUNCTYPE(None, POINTER(Input), c_void_p, POINTER(Origin))
Reader = ctypes.CFUNCTYPE(c_ssize_t, c_void_p, c_void_p, c_size_t)

library = ctypes.CDLL(str(PACKAGE / "lib/libmegcore_replay.so"))
library.mc_python_main.argtypes = [POINTER(c_char_p), Loader]
library.mc_python_read_table.argtypes = [c_void_p, Reader]
library.mc_python_read_table.restype = POINTER(Foreign)
library.mc_python_set_steps.argtypes = [c_void_p, POINTER(Steps), c_bool]
library.mc_python_refuse.argtypes = [c_void_p, c_char_p]
library.mc_python_progress.argtypes = [c_char_p, c_uint64, c_char_p]


def strings(items: list[bytes]) -> ctypes.Array[c_char_p]:
    """An array that ends with null."""
    return (c_char_p * (len(items) + 1))(*items)
