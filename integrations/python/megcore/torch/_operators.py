"""Kernels for PyTorch's operators, written in Python on top of a queue."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Callable, TypeVar

import torch

from .. import Error
from . import _devices

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_KEY = "PrivateUse1"

# A kernel is registered for as long as its library lives.
_libraries: list[Any] = []


def _tensors(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _run(kernel: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    tensors = [x for x in _tensors([*arguments, *named.values()]) if x.device.type == _devices.TYPE]
    device = tensors[0].device if tensors else _devices.resolve(named.get("device"))
    if any(x.device != device for x in tensors):
        return NotImplemented
    adapter = _devices.adapter()
    handle = adapter.queue_for(device, tensors)
    try:
        with torch.accelerator.device_index(device.index):
            return kernel(_devices.borrow(handle, device), *arguments, **named)
    except Error as error:
        adapter.report_failure(device)
        if adapter.queue_for(device, []) == handle:
            raise
        raise Error(
            "the operator did not run, because its stream had failed. Another call has raised "
            "that failure meanwhile, and the stream can be used again"
        ) from error


def _as_given(value: Any, declared: Any) -> Any:
    """PyTorch hands Python a number for the tensor that it made of one, but takes none back."""
    if not isinstance(value, (int, float, complex)) or not isinstance(declared, torch.TensorType):
        return value
    types = {bool: torch.bool, float: torch.float64, complex: torch.complex128}
    dtype = types.get(type(value)) or (torch.int64 if value.real < 1 << 63 else torch.uint64)
    tensor = torch.scalar_tensor(value, dtype=dtype, device="cpu")
    _devices.adapter().mark_as_number(tensor)
    return tensor


def _hide_from_compiler(function: Callable[..., Any]) -> None:
    """As torch.compiler.disable, which would take seconds to import the compiler.

    Where a compiled function runs an operator eagerly, its kernel would be compiled too.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _name(operator: Any) -> str:
    if not isinstance(operator, torch._ops.OpOverload):
        raise TypeError(f"name one overload, such as torch.ops.aten.relu.default, not {operator!r}")
    # Autograd follows such an operator's parts, and would lose sight of it.
    if operator.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
        raise ValueError(
            f"PyTorch builds {operator} from other operators, and has no gradient for it as a "
            "whole; give a kernel to those that megcore.torch.fallback_counts() names"
        )
    return str(operator.name())


def register_operator(operator: Any) -> Callable[[Kernel], Kernel]:
    """A decorator that makes a function the kernel of one overload, on every megcore device.

    The function gets the queue of the current stream, and then the operator's own arguments, with
    a number where the caller gave one for a tensor. Their device is the current one meanwhile. If
    it returns NotImplemented, the call goes to the previous kernel, or else to the CPU.
    """
    _devices.adapter()
    name = _name(operator)
    types = [argument.type for argument in operator._schema.arguments]

    def register(kernel: Kernel) -> Kernel:
        former = torch.library.get_kernel(operator, _KEY)

        def dispatch(keys: Any, /, *arguments: Any, **named: Any) -> Any:
            result = _run(kernel, arguments, named)
            if result is NotImplemented:
                return former.call_boxed(keys, *map(_as_given, arguments, types), **named)
            return result

        _hide_from_compiler(dispatch)
        library = torch.library.Library(operator.namespace, "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(name, dispatch, _KEY, with_keyset=True, allow_override=True)
        _libraries.append(library)
        return kernel

    return register
