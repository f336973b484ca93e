"""What the package's objects have in common: a handle, a device, and closing."""

from __future__ import annotations

from typing import Any, TypeVar

from ._context import Context
from ._handle import Handle

_R = TypeVar("_R", bound="Resource")


class Resource:
    """Keeps a C handle and its device open until it is closed, or its last reference goes."""

    _held: tuple[Handle, Context] | None = None

    def _hold(self, handle: Handle, context: Context) -> None:
        self._held, self._device_name = (handle, context), context.name

    def _open(self) -> tuple[Handle, Context]:
        held = self._held
        if held is None:
            raise ValueError(f"the megcore.{type(self).__name__} is closed")
        return held

    @property
    def _context(self) -> Context:
        return self._open()[1]

    @property
    def handle(self) -> int:
        """The C handle, valid as long as this object is open."""
        return self._open()[0].value

    @property
    def closed(self) -> bool:
        return self._held is None

    def close(self) -> None:
        """Queued work and other objects keep what they need. Using it then raises ValueError."""
        self._held = None

    def __enter__(self: _R) -> _R:
        self._open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"a megcore.{type(self).__name__} cannot be pickled or copied")

    def _describe(self, details: str) -> str:
        return f"<{'closed ' if self.closed else ''}megcore.{type(self).__name__} {details}>"
