"""Pairs allocations with frees by address, in a history that may start late or have gaps."""

from __future__ import annotations

from .recording import Recording


class Addresses:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._blocks: dict[int, int | None] = {}  # None once freed.
        self._lost_frees = 0
        self._lost_allocations = 0

    def __contains__(self, address: int) -> bool:
        return address in self._blocks

    def allocate(self, address: int, size: int, stream: int, place: int) -> None:
        block = self._blocks.get(address)
        if block is not None:
            self._lost_frees += 1
            self._recording.free(block, place)
        self._blocks[address] = self._recording.allocate(size, stream, place)

    def free(self, address: int, size: int, stream: int, place: int) -> None:
        if address not in self._blocks:
            self._blocks[address] = self._recording.inherit(size, stream, address)
        block = self._blocks[address]
        if block is None:
            self._lost_allocations += 1
        else:
            self._recording.free(block, place)
            self._blocks[address] = None

    def note_gaps(self) -> None:
        note = self._recording.note_count
        note("blocks with no recorded free, kept until their address is reused", self._lost_frees)
        note("frees with no recorded allocation, left out", self._lost_allocations)
