"""DLPack's data types, by name and from NumPy's and PyTorch's objects."""

from __future__ import annotations

import ctypes
import re
import struct
import sys
from typing import Any

INT, UINT, FLOAT, OPAQUE, BFLOAT, COMPLEX, BOOL = range(7)
_SMALL_FLOATS = [
    *("float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn", "float8_e4m3fnuz"),
    *("float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
]

# DLPack's code and bits.
_SCALARS = {
    **{
        f"{name}{bits}": (code, bits)
        for name, code, widths in [
            ("int", INT, (*range(1, 9), 16, 32, 64, 128)),
            ("uint", UINT, (*range(1, 9), 16, 32, 64, 128)),
            ("float", FLOAT, (16, 32, 64, 128)),
            ("opaque", OPAQUE, (64,)),
            ("bfloat", BFLOAT, (16,)),
            ("complex", COMPLEX, (32, 64, 128)),
        ]
        for bits in widths
    },
    "bool": (BOOL, 8),
    **{name: (code, int(name[5])) for code, name in enumerate(_SMALL_FLOATS, BOOL + 1)},
}
_NAMES = {value: name for name, value in _SCALARS.items()}

#: Those of the buffer protocol, which the module `struct` shares but for the complex ones.
FORMATS = {
    **dict(zip(["int8", "int16", "int32", "int64"], "bhil")),
    **dict(zip(["uint8", "uint16", "uint32", "uint64"], "BHIL")),
    **dict(zip(["float16", "float32", "float64", "bool"], "efd?")),
    **{"complex64": "Zf", "complex128": "Zd"},
}

CTYPES = (ctypes._SimpleCData, ctypes.Structure, ctypes.Union, ctypes.Array)


class DType(str):
    """A type's name, such as "float32". It also equals NumPy's and PyTorch's objects for the type.

    The names are "bool", "int" and "uint" with 1 to 8, 16, 32, 64 or 128 bits, "float16" to
    "float128", "bfloat16", "complex32" to "complex128", "opaque64", and DLPack's small floats, such
    as "float8_e8m0fnu". A vector has a name such as "float4_e2m1fn_x2", and any other type is
    "dlpack(code, bits, lanes)".

    Elements that are narrower than a byte are packed, unless a DLPack tensor marks them as padded.
    Packed ones cannot be filled. They are copied only in rows that start and end at whole bytes,
    or into the whole of a buffer that `empty` has made.
    """

    #: These three are DLPack's.
    code: int
    bits: int
    lanes: int

    def __new__(cls, dtype: Any) -> DType:
        if isinstance(dtype, DType):
            return dtype
        name, size = (dtype, None) if isinstance(dtype, str) else _name_and_size(dtype)
        result = of_dlpack(*_parse(name))
        if size is not None and size * 8 != result.bits * result.lanes:
            raise ValueError(f"{dtype!r} takes {size} bytes, but {name} is packed in DLPack")
        return result

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        try:
            return str.__eq__(self, DType(other))
        except (TypeError, ValueError):
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return of_dlpack, (self.code, self.bits, self.lanes)


def of_dlpack(code: int, bits: int, lanes: int) -> DType:
    lanes = lanes or 1
    name = _NAMES.get((code, bits))
    if name is None:
        name = f"dlpack{code, bits, lanes}"
    elif lanes > 1:
        name += f"_x{lanes}"
    result = str.__new__(DType, name)
    result.code, result.bits, result.lanes = code, bits, lanes
    return result


def _parse(name: str) -> tuple[int, int, int]:
    if name in _SCALARS:
        return (*_SCALARS[name], 1)
    vector = re.fullmatch(r"(\w+)_x([1-9]\d*)", name)
    if vector and vector[1] in _SCALARS and int(vector[2]) < 1 << 16:
        return (*_SCALARS[vector[1]], int(vector[2]))
    other = re.fullmatch(r"dlpack\((\d+), ([1-9]\d*), ([1-9]\d*)\)", name)
    if other and max(int(other[1]), int(other[2]), int(other[3]) >> 8) < 256:
        return int(other[1]), int(other[2]), int(other[3])
    raise ValueError(f"unknown dtype {name!r}; use one of {', '.join(_SCALARS)}")


def _name_and_size(dtype: Any) -> tuple[str, int]:
    # Whoever has one of a framework's types has imported the framework.
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if torch and isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch."), dtype.itemsize
    if numpy and isinstance(dtype, type) and issubclass(dtype, numpy.generic):
        dtype = numpy.dtype(dtype)
    if not (numpy and isinstance(dtype, numpy.dtype)):
        raise TypeError(f"{dtype!r} is not a dtype; give a name, or NumPy's or PyTorch's type")
    if not dtype.isnative or dtype.char in "gG":
        raise ValueError(f"DLPack has no type for {dtype!r}")
    return dtype.name, dtype.itemsize


def of_format(format: str, size: int) -> DType:
    """The type of the buffer protocol's items."""
    letters = format.lstrip("@=" + ("<" if sys.byteorder == "little" else ">!"))
    for code, known in [
        (INT, "b h i l q n"),
        (UINT, "B H I L Q N c"),
        (FLOAT, "e f d"),
        (COMPLEX, "Zf Zd"),
        (BOOL, "?"),
    ]:
        if letters in known.split():
            return of_dlpack(code, size * 8, 1)
    raise BufferError(f"DLPack has no type for items of the format {format!r}")


def bytes_of(value: Any) -> bytes | None:
    """Of a value that has a width: bytes, a ctypes object or a NumPy scalar."""
    if isinstance(value, (bytes, *CTYPES)):
        return bytes(value)
    numpy = sys.modules.get("numpy")
    return bytes(value.tobytes()) if numpy and isinstance(value, numpy.generic) else None


def encode(value: Any, dtype: DType) -> bytes:
    """A number as one element."""
    if hasattr(value, "item"):
        value = value.item()
    if not isinstance(value, (int, float, complex)):
        raise TypeError(f"expected a number or an element's bytes, not {type(value).__name__}")
    try:
        if dtype == "bfloat16":
            return _bfloat16(value)
        if dtype.code == COMPLEX and dtype.lanes == 1:
            return struct.pack("2" + FORMATS[f"float{dtype.bits // 2}"], value.real, value.imag)
        if dtype in FORMATS:
            return struct.pack(FORMATS[dtype], value)
    except (struct.error, OverflowError):
        raise ValueError(f"{value!r} is not a value of {dtype}") from None
    raise ValueError(f"cannot convert a number to {dtype}; give the bytes of an element")


def _bfloat16(value: complex) -> bytes:
    (bits,) = struct.unpack("=I", struct.pack("=f", value))
    to_nearest_even = 0 if value != value else 0x7FFF + (bits >> 16 & 1)
    return struct.pack("=H", (bits + to_nearest_even) >> 16)
