"""Where a tensor's elements lie. This is arithmetic, and touches no memory."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ._dtype import DType

# DLPack's flags.
READ_ONLY, IS_COPIED, PADDED = 1, 2, 4


class Layout(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    offset: int = 0  # in bytes, of the element whose indices are all 0
    flags: int = 0

    @property
    def element_bits(self) -> int:
        bits = self.dtype.bits * self.dtype.lanes
        return whole_bytes(bits) * 8 if self.flags & PADDED else bits

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def span(self) -> tuple[int, int]:
        """The offset of the lowest byte of any element, and the length from there to the last."""
        if self.size == 0:
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        before = whole_bytes(-sum(x for x in reaches if x < 0) * self.element_bits)
        after = whole_bytes((1 + sum(x for x in reaches if x > 0)) * self.element_bits)
        return self.offset - before, before + after

    def squeezed(self) -> Layout:
        """The same elements, in as many dimensions as matter."""
        axes = [x for x in zip(self.shape, self.strides) if x[0] != 1] if self.size else [(0, 1)]
        return self._replace(shape=tuple(x[0] for x in axes), strides=tuple(x[1] for x in axes))

    def select(self, index: Any) -> Layout:
        """As NumPy does with integers, slices and an ellipsis."""
        shape, strides, first = [], [], 0
        for item, size, stride in zip(_spell_out(index, len(self.shape)), self.shape, self.strides):
            if isinstance(item, slice):
                chosen = range(size)[item]
                shape.append(len(chosen))
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
                first += stride * chosen.start if chosen else 0
            elif -size <= operator.index(item) < size:
                first += stride * (operator.index(item) % size)
            else:
                raise IndexError(f"the index {item} is outside a dimension of {size}")
        skipped, spare_bits = divmod(first * self.element_bits, 8)
        if spare_bits:
            raise IndexError(f"a part of a buffer of {self.dtype} must start at a whole byte")
        return Layout(self.dtype, tuple(shape), tuple(strides), self.offset + skipped, self.flags)


def _spell_out(index: Any, rank: int) -> list[Any]:
    items = list(index) if isinstance(index, tuple) else [index]
    if any(x is None or isinstance(x, bool) for x in items):
        raise TypeError("a megcore.Buffer takes integers, slices and ... as indices")
    at = next((i for i, x in enumerate(items) if x is ...), len(items))
    del items[at : at + 1]
    if len(items) > rank:
        raise IndexError(f"{len(items)} indices are too many for {rank} dimensions")
    return [*items[:at], *[slice(None)] * (rank - len(items)), *items[at:]]


def whole_bytes(bits: int) -> int:
    return (bits + 7) // 8


def compact_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


def compact(shape: int | Sequence[int], dtype: Any, flags: int = 0) -> Layout:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if min(sizes, default=0) < 0 or math.prod(x for x in sizes if x) >= 1 << 63:
        raise ValueError(f"the shape {sizes} has a size that is negative, or is too large")
    return Layout(DType(dtype), sizes, compact_strides(sizes), 0, flags)


def copy_axes(to: Layout, source: Layout, owns_last_byte: bool) -> tuple[int, list[list[int]]]:
    """The bytes of an element, and each axis's size and two strides in bytes.

    Packed elements are copied as bytes, which must hold nothing else that matters.
    """
    bits = to.element_bits
    if bits != source.element_bits:
        raise ValueError(f"cannot copy between packed and padded elements of {to.dtype}")
    axes = [[n, a * bits, b * bits] for n, a, b in zip(to.shape, to.strides, source.strides)]
    axes = [axis for axis in axes if axis[0] != 1]
    while bits % 8 and axes and axes[-1][1:] == [bits, bits]:
        bits *= axes.pop()[0]
    if (bits % 8 and (axes or not owns_last_byte)) or any(x % 8 for y in axes for x in y[1:]):
        raise ValueError(f"a copy of {to.dtype} takes rows that start and end at whole bytes")
    return whole_bytes(bits), [[n, a // 8, b // 8] for n, a, b in axes]


@functools.lru_cache(maxsize=4096)
def rows(shape: tuple[int, ...], strides: tuple[int, ...], bits: int) -> tuple[int, ...] | None:
    """The bytes of a row, the number of rows and their pitch, as in megcoreArgument_t.

    The last two are 0 for dense elements in any order. None if the elements are not rows.
    """
    if 0 in shape:
        return 0, 0, 0
    runs = [[bits, 1]]  # a length and a step, in bits
    for stride, size in sorted((s * bits, n) for s, n in zip(strides, shape) if s and n > 1):
        reach = runs[-1][0] * runs[-1][1]
        if stride == reach:
            runs[-1][0] *= size
        elif len(runs) == 1 and stride > reach and stride % 8 == 0:
            runs.append([size, stride])
        else:
            return None
    count, pitch = runs[1] if len(runs) > 1 else (0, 0)
    return whole_bytes(runs[0][0]), count, pitch // 8
