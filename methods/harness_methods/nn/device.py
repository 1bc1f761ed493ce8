"""Sets up a trial's device: the CPU's floating-point mode, or a GPU's stream and its checked Triton kernels."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from harness_methods.contract import Runtime
from harness_methods.nn.kernels.dispatch import use_triton


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero. Weight decay produces them, and a CPU is many times slower on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def use_deterministic_algorithms(device: str) -> Iterator[None]:
    """On a GPU, make torch's own gather and scatter repeatable, for code that does not use the Triton kernels."""
    if device == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextmanager
def use_device(runtime: Runtime) -> Iterator[None]:
    """Configure this thread to train on `runtime.device`."""
    with ExitStack() as stack:
        stack.enter_context(flush_denormals())
        if torch.device(runtime.device).type == "cuda":
            from harness_methods.nn.kernel_check import get_kernel_error

            with runtime.pause_clock():
                error = get_kernel_error()
            if error:
                runtime.note(f"It trained without the Triton kernels, which is slower: {error}")
            else:
                stack.enter_context(use_triton())
            # A graph cannot be captured on the default stream.
            stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        yield
