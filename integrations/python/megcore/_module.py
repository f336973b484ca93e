"""Device code."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_void_p
from typing import Any, NamedTuple

from . import _abi
from ._context import Context
from ._device import OnDevice
from ._handle import create
from ._library import Error, check, core, text, values_of

_LOG_BYTES = 1 << 16

# Queued launches outlive their module, and call what these point to.
_host_tables: dict[int, object] = {}


class FunctionInfo(NamedTuple):
    """The fields of megcoreFunctionInfo_t: a function's limits on its device."""

    max_grid: tuple[int, int, int]
    max_block: tuple[int, int, int]
    max_threads: int
    min_threads: int
    thread_quantum: int
    max_shared_bytes: int
    argument_count: int  # -1 if the runtime does not tell


class Module(OnDevice):
    """Made by `Device.load_module`."""

    def __init__(
        self,
        context: Context,
        format: str,
        data: str | bytes | ctypes.Array[Any] | None,
        path: str | os.PathLike[str] | None,
        options: str | None,
    ) -> None:
        log = ctypes.create_string_buffer(_LOG_BYTES)
        code = _abi.Code(format=text(format, "the format"))
        code.log, code.logBytes = ctypes.addressof(log), len(log)
        code.path = None if path is None else text(path, "the path")
        code.options = None if options is None else text(options, "the options")
        if data is not None:
            content = _content(format, data)
            code.data, code.sizeInBytes = content, len(content)
        try:
            made = create(
                core.megcoreLoadModule,
                context.handle,
                byref(code),
                destroy=core.megcoreDestroyModule,
                parent=context.held,
            )
        except Error as error:
            whole = log.value.decode(errors="replace").strip()
            if whole not in str(error):
                error.args = (f"{error}\n{whole}",)
            raise
        self._hold(made, context)
        self.format = format
        #: What the vendor's compiler has said.
        self.log = log.value.decode(errors="replace")

    def __repr__(self) -> str:
        return self._describe(f"of {self.format!r}")

    def function(self, name: str) -> Function:
        found = c_void_p()
        check(core.megcoreGetFunction(self.handle, text(name, "the name"), byref(found)))
        return Function(self, name, found.value or 0)


def _content(format: str, data: str | bytes | ctypes.Array[Any]) -> bytes:
    if format == "host":
        if not isinstance(data, ctypes.Array):
            raise TypeError(
                "host code is the `path` of a shared library, or a ctypes array of "
                f"megcoreHostKernel_t, and not {type(data).__name__}"
            )
        _host_tables[id(data)] = data
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


class Function:
    """A kernel for `Queue.launch`. It keeps its module loaded until that is closed."""

    def __init__(self, module: Module, name: str, handle: int) -> None:
        self.module, self.name, self._handle = module, name, handle
        info = _abi.FunctionInfo()
        check(core.megcoreGetFunctionInfo(handle, byref(info)))
        self.info = FunctionInfo(*values_of(info))

    @property
    def handle(self) -> int:
        """The megcoreFunction_t, valid as long as the module is open."""
        self.module._open()
        return self._handle

    def __repr__(self) -> str:
        return f"<megcore.Function {self.name!r} of {self.module!r}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Function):
            return NotImplemented
        return (self.module, self.name) == (other.module, other.name)

    def __hash__(self) -> int:
        return hash((self.module, self.name))
