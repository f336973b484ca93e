"""What depends on the state of a whole process."""

import os
import subprocess
import sys
import textwrap


def run(program):
    """Gives the log of a program that succeeds."""
    source = "import torch, megcore.torch\n" + textwrap.dedent(program)
    settings = {**os.environ, "MEGCORE_CHECK": "1", "MEGCORE_LOG": "warning"}
    done = subprocess.run(
        [sys.executable, "-c", source], env=settings, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_slot_that_is_taken_is_refused():
    log = run("""
        import sys
        torch.utils.rename_privateuse1_backend("npu")
        try:
            megcore.torch.register_device("sim")
        except megcore.Error as error:
            print(error, file=sys.stderr)
    """)
    assert "'npu' holds it" in log


def test_a_program_with_mishaps():
    log = run("""
        import ctypes, os, sys, time
        core = ctypes.CDLL(str(megcore.library_path()))

        # The second to open the device is the adapter, which is loaded by then.
        core.megcoreSetFaults(b"open:2")
        try:
            megcore.torch.register_device("cpu")
        except RuntimeError:
            print("failed", file=sys.stderr)
        with megcore.Device("cpu") as chip:
            device = megcore.torch.register_device(chip)

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
        def late(user, status):
            time.sleep(0.2)
            print("late", file=sys.stderr)
            return status

        queue = ctypes.c_void_p(megcore.torch.current_queue(device).handle)
        for wait in (lambda: torch.accelerator.synchronize(0), torch.accelerator.empty_cache):
            core.megcoreDispatch(queue, late, None)
            wait()
            print("waited", file=sys.stderr)

        x = torch.ones(3, device=device)
        assert (x + x).tolist() == [2] * 3
        if os.fork() == 0:
            for use in (x.cpu, x.cpu, lambda: x.add_(x)):
                try:
                    use()
                except RuntimeError as error:
                    print(error, file=sys.stderr)
            sys.exit()
        assert os.wait()[1] == 0

        print("exit", file=sys.stderr)
        core.megcoreDispatch(queue, late, None)
    """)
    steps = [line for line in log.splitlines() if line.isalpha()]
    assert steps == ["failed", "late", "waited", "late", "waited", "exit", "late"]
    assert log.count("a forked process cannot use") == 3


def test_a_program_from_its_first_line_to_its_exit_has_no_report():
    log = run("""
        import ctypes

        def gradient(device):
            x = torch.ones(3, device=device, requires_grad=True)
            (x + x).sum().backward()
            return x.grad.tolist()

        # Autograd has counted the devices before each of these is registered.
        torch.manual_seed(5)
        assert gradient("cpu") == [2] * 3
        for index, spec in enumerate(["sim", "opencl", "cpu"]):
            device = megcore.torch.register_device(spec)
            assert device == torch.device("megcore", index)
            assert gradient(device) == [2] * 3
        assert torch.megcore.initial_seed() == 5

        # CPU tensors are now memory of a registered device.
        megcore.torch.use_cpu_allocator()
        x = torch.ones(1 << 20)
        y = x.to(device, non_blocking=True)
        x.zero_()
        assert y.min().item() == 1
        del x

        # Forked workers inherit tensors, and are seeded.
        kept = [y, torch.ones(9).pin_memory()]
        loader = torch.utils.data.DataLoader(
            range(8), 2, num_workers=1, pin_memory=True, multiprocessing_context="fork",
            worker_init_fn=lambda _: kept.clear(),
        )
        assert sum(batch.to("megcore").sum().item() for batch in loader) == 28

        # This one is never destroyed, and its work is still queued.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(torch.ones(99, device="megcore")))
    """)
    # The CPU's allocator has to serve to the very end, so it keeps its two handles.
    lines = [line for line in log.splitlines() if "megcoreTorchUseCpuAllocator" not in line]
    assert not [line for line in lines if "megcore" in line]
