"""The fallback, and operators that have a kernel."""

import runpy
from pathlib import Path

import megcore.torch
import pytest
import torch
from conftest import has_kernels
from megcore.torch import fallback_counts
from torch.testing import assert_close

F = torch.nn.functional


def agree(device, work, *tensors):
    """`work` gives the CPU's result and layout, and leaves its arguments as it does there."""
    moved = [x.to(device) for x in tensors]
    got, expected = work(*moved), work(*tensors)
    assert got.device == device and got.stride() == expected.stride()
    assert_close([x.cpu() for x in (got, *moved)], [expected, *tensors])


FORMS = {
    "in place on a view": lambda x, y: x[1:, ::2].mul_(y[1:, :3]),
    "out to a view": lambda x, y: torch.sin(y[:, 0], out=x[:, 3]),
    "out is an input": lambda x, y: torch.cumsum(x, 0, out=x),
    "out is resized": lambda x, y: torch.nonzero(x > 0, out=x.new_empty(0, dtype=torch.long)),
    "two outs in one storage": lambda x, y: torch.aminmax(y, dim=0, out=(x[0], x[2])).max,
    "views of one storage": lambda x, y: x[:, ::2].sub_(x[:, 1::2]),
    "an expanded input": lambda x, y: x[0].expand(3, 6).exp(),
    "an input that overlaps itself": lambda x, y: x.unfold(1, 3, 1).sum(-1),
    "a transposed result": lambda x, y: x.T.tanh(),
    "a list in place": lambda x, y: torch._foreach_mul_([x, y[1]], 2.0)[0],
    "optional indices": lambda x, y: x.index_put_((torch.tensor([0, 0]),), y[:2], accumulate=True),
    "a scalar on the host": lambda x, y: x * torch.tensor(2.0),
    "a conjugate": lambda x, y: torch.complex(x, y).conj().T @ torch.complex(y, x),
    "running statistics": lambda x, y: F.batch_norm(y, x[0], x[1].abs_(), training=True),
    "no tensor": lambda x, y: torch.tril_indices(3, 4, device=x.device),
    "nothing at all": lambda x, y: x[:0].cos(),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_fallback_gives_the_result_of_the_cpu(device, form):
    agree(device, FORMS[form], torch.randn(4, 6), torch.randn(4, 6))


def test_the_fallback_returns_the_tensor_that_it_changed(sim):
    x = torch.empty(5, device=sim)
    version = x._version
    assert x.normal_() is x and x._version == version + 1


def test_the_fallback_touches_only_its_own_elements(sim):
    """The checker would report a race on any other."""
    x, main = torch.ones(64, 2, device=sim), torch.accelerator.current_stream(sim)
    side = torch.Stream(sim)
    side.wait_stream(main)
    with side:
        x[:, 0].fill_(5)
    x[:, 1].neg_()
    main.wait_stream(side)
    assert x.sum(0).tolist() == [320, -64]


def test_the_fallback_refuses_what_the_cpu_or_a_gpu_would(sim):
    x = torch.ones(6, device=sim)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].mul_(x[:-1])
    with pytest.raises(RuntimeError, match="same device"):
        x.dot(torch.ones(6))
    with pytest.raises(RuntimeError, match="same device"):
        x.dot(x.to(megcore.torch.register_device("cpu")))
    with pytest.raises(NotImplementedError, match="sparse.*run it on the CPU"):
        x.to_sparse()
    assert x.tolist() == [1] * 6


def test_another_library_s_operator_falls_back_with_its_views(sim):
    library = torch.library.Library("megcore_test", "DEF")
    library.define("tail(Tensor(a) x) -> Tensor(a)")
    library.impl("tail", lambda x: x[1:], "CPU")
    x = torch.zeros(40, device=sim)
    torch.ops.megcore_test.tail(x[30:]).fill_(1)
    assert x.tolist() == [0] * 31 + [1] * 9
    library.define("advance_(Tensor(a!) x) -> Tensor(a!)")
    library.impl("advance_", lambda x: x.as_strided_((2,), (1,), x.storage_offset() + 1), "CPU")
    assert torch.ops.megcore_test.advance_(x[29:]).tolist() == [0, 1]
    assert x.tolist() == [0] * 31 + [1] * 9


def test_another_library_s_operator_may_read_a_keyword_argument_that_it_changes(sim):
    library = torch.library.Library("megcore_test", "DEF")
    library.define("tally(Tensor x, *, Tensor(a!) total) -> Tensor(a!)")
    library.impl("tally", lambda x, *, total: total.add_(x), "CPU")
    tally = torch.ops.megcore_test.tally
    agree(sim, lambda x, y: tally(x, total=y), torch.randn(9), torch.randn(9))


def test_an_operator_whose_general_kernel_only_throws(sim):
    agree(sim, torch.Tensor.conj_physical_, torch.randn(3, dtype=torch.complex64))


def test_fallbacks_are_counted(sim):
    x = torch.ones(3, device=sim)
    x.sin().sin().half()
    assert (
        fallback_counts() == fallback_counts(reset=True) == {"aten::sin.out": 2, "aten::copy_": 1}
    )
    assert not fallback_counts()


NATIVE = {
    "add": lambda x, y: torch.add(x, y, alpha=0.5),
    "add a row": lambda x, y: x[1] + y,
    "add in place": lambda x, y: x.add_(x),
    "add columns": lambda x, y: x[:, 1] + y[:, 2],
    "mm": lambda x, y: x @ y.T,
    "wide mm": lambda x, y: x.T[:7] @ y,
    "bmm": lambda x, y: x.view(4, 3, 1100) @ y.view(4, 1100, 3),
}


@pytest.mark.parametrize("form", NATIVE)
def test_sums_and_products_run_on_a_device_that_takes_code(device, form):
    fallback_counts(reset=True)
    agree(device, NATIVE[form], *torch.randint(-9, 9, (2, 12, 1100)).float().unbind())
    assert bool(fallback_counts()) != has_kernels(device)


DECLINED = {
    "a number": lambda x, y: x + 1,
    "a number and a factor": lambda x, y: x.add_(2.5, alpha=2),
    "doubles": lambda x, y: x.double() + y,
    "bytes and a number": lambda x, y: x.to(torch.uint8) + 1,
    "a strided out": lambda x, y: x[:, 0].add_(y[:, 0]),
    "an out to resize": lambda x, y: torch.mm(x, y, out=x.new_empty(0)),
    "no inner axis": lambda x, y: x[:, :0] @ y[:0],
}


@pytest.mark.parametrize("form", DECLINED)
def test_what_a_kernel_declines_falls_back(sim, form):
    agree(sim, DECLINED[form], torch.rand(4, 4) * 9, torch.randn(4, 4))
    assert fallback_counts().keys() & {"aten::add.out", "aten::mm.out"}


def test_a_kernel_leaves_mistakes_to_the_cpu(sim):
    x = torch.ones(6, device=sim)
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.add(x[1:], x[1:], out=x[:-1])
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.mm(x.view(2, 3), x.view(2, 3), out=x.new_empty(2, 3))


def test_a_kernel_runs_with_its_own_device_current(sim):
    library = torch.library.Library("megcore_kernels", "DEF")
    library.define("make(Tensor x) -> Tensor")
    make = torch.ops.megcore_kernels.make.default
    megcore.torch.register_operator(make)(lambda queue, x: torch.ones(2, device="megcore"))
    other = megcore.torch.register_device("minimal")
    assert make(torch.ones(1, device=other)).device == other
    assert torch.megcore.current_device() == sim.index


def test_the_compiler_leaves_kernels_alone(sim):
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    eager = torch.compiler.disable(lambda x: x + x @ x, recursive=False)
    result = torch.compile(lambda x: eager(x.abs()), backend=backend)(torch.ones(2, 2, device=sim))
    assert result.tolist() == [[3, 3]] * 2 and graphs == [["abs"]]


@pytest.mark.parametrize("spec", ["sim", "minimal"])
def test_the_manual_s_first_example(spec, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py", spec])
    device = runpy.run_path(str(Path(__file__).with_name("first_sample.py")))["device"]
    assert capsys.readouterr().out.startswith(f"{device} learned 3.00\n[('aten::")


def test_the_manual_s_operator(sim):
    device = runpy.run_path(str(Path(__file__).with_name("relu_sample.py")))["device"]
    fallback_counts(reset=True)
    x = torch.tensor([-1.0, 2.0], device=device, requires_grad=True)
    y = x.relu()
    assert y.tolist() == [0, 2] and not fallback_counts()
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [0, 1]
    assert x.detach().to(sim).relu().tolist() == [0, 2] and fallback_counts()["aten::relu"] == 1


def test_an_operator_that_cannot_take_a_kernel_is_refused(sim):
    with pytest.raises(TypeError, match="one overload"):
        megcore.torch.register_operator(torch.ops.aten.relu)
    with pytest.raises(ValueError, match="from other operators"):
        megcore.torch.register_operator(torch.ops.aten.matmul.default)
