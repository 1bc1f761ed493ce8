"""Chooses between an operator's equation, its CPU kernel and its Triton kernel."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor


class _TritonKernels(threading.local):
    """The Triton kernels that this thread uses, by operator name."""

    by_name: dict[str, Callable[..., Any]] | None = None


_TRITON = _TritonKernels()


@contextmanager
def use_triton() -> Iterator[None]:
    """Run the Triton kernels on float32 tensors within the block. CPU tensors need Triton's interpreter."""
    from harness_methods.nn.kernels import cuda

    previous, _TRITON.by_name = _TRITON.by_name, {name: getattr(cuda, name) for name in cuda.__all__}
    try:
        yield
    finally:
        _TRITON.by_name = previous


def is_triton_active() -> bool:
    return _TRITON.by_name is not None


def has_cpu_kernels(values: Tensor) -> bool:
    """Return whether the CPU kernels take `values`."""
    return values.is_cpu and values.dtype == torch.float32 and not is_triton_active()


def fused[**Arguments, Result](
    cpu_kernel: Callable[..., Any] | None = None,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Mark an equation that `cpu_kernel` computes too, or the Triton kernel of the same name.

    The first argument, a tensor or a sequence of tensors, decides which runs. The equation runs for any other type
    than float32, and when the kernel returns NotImplemented.
    """

    def decorate(equation: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(equation)
        def operator(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            first: Any = arguments[0]
            first = first if isinstance(first, Tensor) else first[0]
            if _TRITON.by_name is not None and first.dtype == torch.float32:
                kernel = _TRITON.by_name.get(equation.__name__)
            else:
                kernel = cpu_kernel if has_cpu_kernels(first) else None
            result = kernel(*arguments, **options) if kernel else NotImplemented
            return equation(*arguments, **options) if result is NotImplemented else result

        return operator

    return decorate
