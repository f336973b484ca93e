"""The bytes of the user's file, unpacked and within the size limit."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import zlib
from typing import Any

from . import progress
from .refusal import Refusal

MIB = 1 << 20
MOST_BYTES = 4096 * MIB
# Profilers' files shrink by up to about 30 times, and a bomb by a thousand.
MOST_EXPANSION = 200
UNCHECKED_EXPANSION_BYTES = 64 * MIB
KEPT_START_BYTES = 4 * MIB

_TOO_LARGE = f"the file is over the limit of {MOST_BYTES >> 30} GiB; record fewer steps"


class _Stored(io.RawIOBase):
    """The file as it is stored, whose start is known before it is read, even from a pipe."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(descriptor, "rb", closefd=False)
        self._unread = self._file.read(2)
        self.is_gzip = self._unread == b"\x1f\x8b"
        self.size = os.fstat(descriptor).st_size
        self.consumed = 0

    def readinto(self, buffer: Any) -> int:
        data, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        data += self._file.read(len(buffer) - len(data))
        buffer[: len(data)] = data
        self.consumed += len(data)
        return len(data)


class Source:
    """Read in pieces until the file's kind is known, and then whole if that kind needs it."""

    def __init__(self, descriptor: int) -> None:
        self._stored = _Stored(descriptor)
        self._file: Any = (
            gzip.GzipFile(fileobj=self._stored, mode="rb") if self._stored.is_gzip else self._stored
        )
        self._count = 0
        self._kept = io.BytesIO()

    def read(self, size: int) -> bytes:
        data = self._unpack(size)
        if self._count <= KEPT_START_BYTES:
            self._kept.write(data)
        return data

    def everything(self) -> bytes:
        """From the first byte, whatever has been read."""
        if self._count > KEPT_START_BYTES:
            raise Refusal(f"the file starts with over {KEPT_START_BYTES >> 20} MiB of comments")
        while max(self._count, self._stored.size) <= MOST_BYTES:
            if not self._kept.write(self._unpack(MIB)):
                return self._kept.getvalue()
        raise Refusal(_TOO_LARGE)

    def _unpack(self, size: int) -> bytes:
        try:
            data: bytes = self._file.read(size)
        except EOFError:
            raise Refusal("the gzip stream has no end: the file was cut short") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Refusal(f"the gzip stream is damaged: {error}") from None
        self._count += len(data)
        if self._count > UNCHECKED_EXPANSION_BYTES + MOST_EXPANSION * self._stored.consumed:
            raise Refusal(
                f"the file unpacks to over {MOST_EXPANSION} times its size, which is the limit; "
                "if you trust it, unpack it first"
            )
        progress.show("reading", self._count // MIB, " MiB")
        return data


class _Watched(io.RawIOBase):
    def __init__(self, data: bytes) -> None:
        self._file = io.BytesIO(data)
        self._size = len(data)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        progress.show("parsing", 100 * self._file.tell() // self._size)
        return self._file.readinto(buffer)


def watched(data: bytes) -> io.BufferedReader:
    """The bytes as a file that shows how far it has been read."""
    return io.BufferedReader(_Watched(data), MIB)


def encoding_of(data: bytes) -> str:
    """All that matters in these files is ASCII, so other code pages may pass for UTF-8."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_utf16 else "utf-8-sig"
