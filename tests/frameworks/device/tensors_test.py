"""Copies, fills, views and storage, none of which may fall back."""

import copy
import io
import itertools
import pickle
import random

import megcore.torch
import pytest
import torch
from conftest import SPECS
from torch.testing import assert_close

TYPES = [torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.float32, torch.complex128]


def numbers(*shape, dtype=torch.float32):
    return torch.randint(0, 100, shape).to(dtype)


def same(on_device, on_host):
    assert on_device.device.type == "megcore"
    assert on_device.stride() == on_host.stride()
    assert_close(on_device.cpu(), on_host, rtol=0, atol=0)


def random_view(choices, shape):
    """The size of a base, and a function that takes a view of `shape` from it."""
    order = choices.sample(range(len(shape)), len(shape))
    cuts = [(choices.randrange(3), choices.randint(1, 3)) for _ in shape]
    base = [start + shape[axis] * step for axis, (start, step) in zip(order, cuts)]
    back = sorted(range(len(shape)), key=order.__getitem__)
    slices = tuple(slice(start, None, step) for start, step in cuts)
    return base, lambda x: x[slices].permute(back)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_copies_of_any_layout_in_every_direction(device, dtype):
    choices = random.Random(str(dtype))
    megcore.torch.fallback_counts(reset=True)
    for _ in range(8):
        shape = [choices.randint(1, 5) for _ in range(choices.randrange(5))]
        (to, view_to), (of, view_of) = random_view(choices, shape), random_view(choices, shape)
        target, source = numbers(*to, dtype=dtype), numbers(*of, dtype=dtype)
        expected = target.clone()
        view_to(expected).copy_(view_of(source))
        for places in [("cpu", device), (device, "cpu"), (device, device)]:
            dst, src = target.to(places[0], copy=True), source.to(places[1])
            view_to(dst).copy_(view_of(src))
            assert torch.equal(dst.cpu(), expected), (shape, places)
    assert not megcore.torch.fallback_counts()


def test_copies_broadcast_and_have_any_rank(device):
    row = numbers(5)
    for source in (row, row.to(device)):
        same(torch.empty(3, 4, 5, device=device).copy_(source), row.repeat(3, 4, 1))
    assert torch.equal(row.to(device).expand(2, 5).cpu(), row.expand(2, 5))
    deep, order = numbers(*[2] * 12), [*range(0, 12, 2), *range(11, 0, -2)]
    same(deep.to(device).permute(order).contiguous(), deep.permute(order).contiguous())
    with pytest.raises(RuntimeError, match="size"):
        torch.empty(4, device=device).copy_(row)
    with pytest.raises(RuntimeError, match="more than one element"):
        torch.empty(5, device=device).expand(2, 5).copy_(row)


def test_copies_convert(device):
    x = torch.randn(3, 4, dtype=torch.complex64)
    for view in (lambda x: x.conj(), lambda x: x.conj().imag, lambda x: x.real.T):
        expected = view(x).to(torch.complex128)
        assert torch.equal(view(x).to(device, torch.complex128).cpu(), expected)
        assert torch.equal(view(x.to(device)).to("cpu", torch.complex128), expected)
        same(view(x.to(device)).clone(), view(x).clone())
    target = torch.empty(3, 4, dtype=torch.complex64, device=device)
    target.conj().copy_(x)
    assert torch.equal(target.cpu(), x.conj())


def test_copies_within_one_storage(device):
    expected = numbers(4, 6)
    x = expected.to(device)
    x[:, ::2] = x[:, 1::2]
    expected[:, ::2] = expected[:, 1::2]
    x[1:, :3] = x[:-1, :3]
    expected[1:, :3] = expected[:-1, :3].clone()
    same(x.copy_(x.view(4, 6)), expected)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:] = x[:-1]


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(SPECS, 2)))
def test_copies_between_devices_are_ordered(first, second):
    first, second = map(megcore.torch.register_device, (first, second))
    x = torch.full((64, 32), 3.0, device=first)
    x[1].fill_(4)
    moved, turned = x.to(second), torch.empty(32, 64, device=second).copy_(x.T)
    x.zero_()
    assert moved.device == second
    assert moved.sum().item() == turned.sum().item() == 3 * 64 * 32 + 32
    assert turned[5, 1].item() == 4


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_fills(device, dtype):
    expected = numbers(5, 6, dtype=dtype)
    x = expected.to(device)
    megcore.torch.fallback_counts(reset=True)
    for tensor in (x, expected):
        tensor[1].fill_(7)
        tensor[:, 2].fill_(3)
        tensor[::2, 4:].zero_()
        tensor[3, :2].expand(4, 2).fill_(9)
        tensor[:0].fill_(1)
    same(x, expected)
    same(torch.ones(3, 7, dtype=dtype, device=device).T, torch.ones(3, 7, dtype=dtype).T)
    assert not megcore.torch.fallback_counts()
    for tensor in (x, expected):
        tensor[0].unfold(0, 2, 1)[:3].fill_(5)
    same(x, expected)


def test_views_share_their_memory(device):
    x = torch.zeros(4, 6, device=device)
    megcore.torch.fallback_counts(reset=True)
    views = [x.view(24), x.T, x.reshape(2, 12), x.unfold(1, 2, 2), x.as_strided((3,), (7,))]
    views += [x.diagonal(), x.view(torch.int32).view(torch.float32), x.split(2)[0], x[None]]
    views.append(torch.view_as_real(torch.view_as_complex(x.view(4, 3, 2))))
    x[0, 0] = 5
    assert [view[(0,) * view.dim()].item() for view in views] == [5] * len(views)
    assert not megcore.torch.fallback_counts()


def test_resizing_keeps_the_contents(device):
    x = torch.arange(6.0).to(device)
    alias = x[2:]
    assert x.resize_(100, 10).flatten()[:6].tolist() == list(range(6))
    assert alias.tolist() == [2, 3, 4, 5]
    other = torch.empty(0, device=device).set_(x.untyped_storage(), 1, (2, 1000), (2, 1))
    assert other[:, 0].tolist() == [1, 3]
    assert other.set_().numel() == 0
    x.untyped_storage().resize_(8)
    assert x.untyped_storage().tolist() == list(torch.arange(2.0).untyped_storage())


def test_new_memory_is_filled_only_for_deterministic_algorithms(sim, hazards):
    with pytest.raises(RuntimeError, match="never written"):
        torch.empty(4, device=sim).cpu()
    hazards.expected = 1
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(4, device=sim).isnan().all()
        assert torch.ones(1, device=sim).resize_(2).isnan().tolist() == [False, True]
    finally:
        torch.use_deterministic_algorithms(False)


def test_save_and_load(device):
    x = numbers(4, 5).to(device)
    file = io.BytesIO()
    torch.save({"x": x, "view": x.T[1:], "empty": x[:0].clone()}, file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded["x"].device == loaded["empty"].device == device
    same(loaded["view"], x.cpu().T[1:])
    loaded["x"].zero_()
    assert not loaded["view"].any()
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), map_location="cpu")["x"], x.cpu())
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert twin.device == device and twin.data_ptr() != x.data_ptr()
        same(twin, x.cpu())


def test_a_module_keeps_its_parameters_when_it_moves(sim):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    weight = model[1].weight = model[0].weight
    assert model.to(sim)[1].weight is model[0].weight is weight
    assert weight.device == sim and weight.is_megcore
    assert model.cpu()[1].weight is weight and weight.is_cpu


def test_seeds_give_the_numbers_of_the_cpu(device):
    def draw(place, **generator):
        drawn = [torch.randn(20, device=place, **generator)]
        drawn.append(torch.randperm(9, device=place, **generator))
        return [x.tolist() for x in drawn]

    torch.manual_seed(3)
    on_host = torch.get_rng_state()
    first = draw(device)
    dropped = torch.nn.functional.dropout(torch.ones(99, device=device))
    assert torch.equal(torch.get_rng_state(), on_host)
    assert first == draw("cpu") != draw(device)
    assert torch.equal(dropped.cpu(), torch.nn.functional.dropout(torch.ones(99)))
    with torch.random.fork_rng([device], device_type="megcore"):
        forked = draw(device)
    assert draw(device) == forked
    own = torch.Generator(device).manual_seed(3)
    assert draw(device, generator=copy.deepcopy(own)) == draw(device, generator=own) == first
    with pytest.raises(RuntimeError, match="device type for generator"):
        draw(device, generator=torch.Generator())


def test_names_of_devices(sim):
    assert megcore.torch.register_device("SIM") == sim == torch.ones(1, device="megcore").device
    assert megcore.torch.current_queue(sim).device == megcore.Device("sim:0")
    assert torch.accelerator.current_accelerator().type == "megcore"
    count = torch.accelerator.device_count()
    with pytest.raises(RuntimeError, match=f"no device megcore:{count}"):
        torch.ones(1, device=f"megcore:{count}")
    with pytest.raises(megcore.Error, match="nonesuch"):
        megcore.torch.register_device("nonesuch")
    assert torch.accelerator.device_count() == count
