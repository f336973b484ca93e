"""What every reader makes of a file: one device's blocks, and the order of their steps."""

from __future__ import annotations

from array import array
from collections.abc import Hashable

from .refusal import Refusal

MOST_STREAMS = 1024
MOST_BYTES = 1 << 62


def checked_size(size: int) -> int:
    if not 0 <= size <= MOST_BYTES:
        raise Refusal("a size is negative, or over 4 EiB")
    return size


class Recording:
    def __init__(self, place: str) -> None:
        self.place = place  # What `places` count, such as "line".
        self.device: str | None = None
        self.sizes = array("Q")
        self.streams = array("H")
        self.stream_numbers: dict[Hashable, int] = {}
        self.earlier: list[tuple[int, int]] = []  # Address and block.
        self.steps = array("I")  # The first step of a block allocates it, and a second frees it.
        self.places = array("I")
        self.peak_live = 0
        self._live = 0
        # The recorded allocator's own peaks, or 0 where the file does not say.
        self.recorded_reserved = 0
        self.recorded_live = 0
        self.lacks_line_end = False
        self.notes: list[str] = []

    def allocate(self, size: int, stream: Hashable, place: int) -> int:
        block = self._add(size, stream)
        self.peak_live = max(self.peak_live, self._live)
        self.steps.append(block)
        self.places.append(place)
        return block

    def inherit(self, size: int, stream: Hashable, address: int = 0) -> int:
        """Adds a block that has been live since before the recording began."""
        block = self._add(size, stream)
        self.peak_live += size
        self.earlier.append((address, block))
        return block

    def free(self, block: int, place: int) -> None:
        self._live -= self.sizes[block]
        self.steps.append(block)
        self.places.append(place)

    def set_reserve(self, levels: list[int]) -> None:
        """`levels` are the recorded allocator's reserve over time."""
        self.recorded_reserved = checked_size(max(levels, default=0))
        if self.recorded_reserved > 0 and levels[0] == self.recorded_reserved:
            self.notes.append(
                "the recorded reserve starts at its peak, so earlier work may have set it"
            )

    def note_count(self, what: str, count: int) -> None:
        if count > 0:
            self.notes.append(f"{what}: {count}")

    def all_steps(self) -> tuple[array[int], array[int]]:
        """Blocks and places, after the earlier blocks in the order of their addresses."""
        first = array("I", (block for _, block in sorted(self.earlier)))
        return first + self.steps, array("I", [0]) * len(first) + self.places

    def _add(self, size: int, stream: Hashable) -> int:
        number = self.stream_numbers.setdefault(stream, len(self.stream_numbers))
        if number == MOST_STREAMS:
            raise Refusal(f"a device has over {MOST_STREAMS} streams, which is the limit")
        self.sizes.append(checked_size(size))
        self.streams.append(number)
        self._live += size
        return len(self.sizes) - 1
