"""PyTorch's own operator samples (OpInfo), on sim against the CPU.

As a program it prints each operator that disagrees, and takes other devices, types and gradients:
samples_test.py [--device SPEC] [--dtype NAME] [--gradients] [OPERATOR...]
"""

import argparse
import re
import sys
import types
import unittest
import warnings
from pathlib import Path

import megcore.torch
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

MANUAL = Path(__file__).parents[3] / "docs/pytorch.md"


def operators(dtype):
    # The samples import this for a base class of tests that are not run here.
    sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if dtype in op.supported_dtypes("cpu")]


def mover(device):
    """Moves the parts of one sample, which keep their layout and what memory they share."""
    storages = {}

    def move(value):
        if isinstance(value, (str, torch.device)) and str(value) == "cpu":
            return device
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout != torch.strided:
            return value.to(device)
        storage = value.untyped_storage()
        if storage._cdata not in storages:
            storages[storage._cdata] = storage.clone().to(device=torch.device(device))
        moved = torch.empty(0, dtype=value.dtype, device=device)
        moved.set_(storages[storage._cdata], value.storage_offset(), value.shape, value.stride())
        moved = moved.conj() if value.is_conj() else moved
        return moved.requires_grad_(value.requires_grad)

    return move


def outcome(op, variant, sample, device):
    """The results and their layouts, the arguments as they are afterwards, and any gradients."""
    inputs, arguments, named = tree_map(mover(device), (sample.input, sample.args, sample.kwargs))
    if op.name == "tensor_split":
        arguments = sample.args  # Its indices stay on the CPU for every device.
    if op.is_factory_function:
        named["device"] = device
    # torch.manual_seed formats the Python stack for each absent GPU, which is slow under pytest.
    torch.default_generator.manual_seed(0)
    torch.megcore.manual_seed(0)
    results = tree_leaves(variant(inputs, *arguments, **named))
    given = tree_leaves((inputs, arguments, named))
    tensors = [x for x in given if isinstance(x, torch.Tensor)]
    places = {x.device for x in results + tensors if torch.is_tensor(x)}
    assert not places or torch.device(device) in places, "nothing was on the device"
    # The strides of an axis with one element mean nothing. Floats would be compared loosely.
    layouts = [
        torch.tensor([[size, step * (size > 1)] for size, step in zip(x.shape, x.stride())]).long()
        for x in results
        if torch.is_tensor(x) and x.numel() > 0
    ]
    if "empty" in op.name or op.name in ("resize_", "resize_as_"):
        return layouts  # Their elements are not defined.
    flowing = [x for x in results if getattr(x, "requires_grad", False)]
    if flowing:
        leaves = [x for x in tensors if x.requires_grad]
        weights = [
            torch.randn(x.shape, dtype=x.dtype, generator=torch.Generator()) for x in flowing
        ]
        weights = [weight.to(x.device) for weight, x in zip(weights, flowing)]
        results += torch.autograd.grad(flowing, leaves, weights, allow_unused=True)
    return [
        x.detach().cpu() if isinstance(x, torch.Tensor) else x for x in results + tensors
    ] + layouts


def forms(op):
    """The operator as a function, in place, and with `out` tensors that it has to resize."""

    def with_out(*arguments, **named):
        result = op(*arguments, **named)
        outs = [x.new_empty(0) for x in tree_leaves(result)]
        return op(*arguments, **named, out=outs[0] if torch.is_tensor(result) else tuple(outs))

    return [form for form in (op, op.inplace_variant, op.supports_out and with_out) if form]


def compare(op, dtype, device, gradients):
    """Gives the number of calls that were compared, or raises at the first that disagrees."""
    count = 0
    gradients = gradients and op.supports_autograd
    variants = [op] if gradients else forms(op)
    for sample in op.sample_inputs("cpu", dtype, requires_grad=gradients):
        for variant in variants:
            try:
                expected = outcome(op, variant, sample, "cpu")
            except Exception:
                continue  # Such as an in-place form whose result would not fit.
            got = outcome(op, variant, sample, device)
            assert_close(got, expected, equal_nan=True, **tolerance(expected))
            count += 1
    return count


def tolerance(expected):
    """PyTorch's own, but matrix products add in another order, and their sums may cancel."""
    has_floats = any(getattr(x, "dtype", None) == torch.float32 for x in expected)
    return {"rtol": 1e-5, "atol": 1e-4} if has_floats else {}


def disagreements(chosen, dtype, device, gradients=False):
    found, calls = {}, 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "An output with one or more elements was resized")
        for op in chosen:
            try:
                count = compare(op, dtype, device, gradients)
                assert count > 0, "no sample ran on the CPU"
                calls += count
            except Exception as error:
                found[op.full_name] = (
                    f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
                )
    return found, calls


def test_operators_agree_but_for_those_that_the_manual_lists(sim):
    chosen = operators(torch.float32)
    found, _ = disagreements(chosen, torch.float32, sim)
    section = MANUAL.read_text().partition("## Operators that differ")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`([\w.]+)`", section))
    assert {name: why for name, why in found.items() if name not in listed} == {}
    assert len(chosen) > 600 and len(found) <= 0.05 * len(chosen)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--device", default="sim")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    chosen = [op for op in operators(dtype) if not options.names or op.name in options.names]
    device = megcore.torch.register_device(options.device)
    found, calls = disagreements(chosen, dtype, device, options.gradients)
    for name, why in found.items():
        print(f"{name}: {why}")
    print(f"{len(chosen) - len(found)} of {len(chosen)} operators agree, in {calls} calls")


if __name__ == "__main__":
    main()
