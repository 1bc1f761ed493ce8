"""The discriminator's loss and its gradient, in one kernel."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness_methods.nn.kernels.cuda.tiles import MAX_WIDTH, WIDTH, kernel

BLOCK_ROWS, BLOCK_FLAGS = tl.constexpr(32), tl.constexpr(4096)


@triton.jit
def _count_filled(filled: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Return the number of true flags, or 1 if there are none."""
    counts = tl.zeros((BLOCK_FLAGS,), tl.int32)
    for start in range(0, size, BLOCK_FLAGS):
        offsets = start + tl.arange(0, BLOCK_FLAGS)
        counts += (tl.load(filled + offsets, offsets < size, 0) != 0).to(tl.int32)
    return tl.maximum(tl.sum(counts), 1).to(tl.float32)


@kernel
def _compute_discriminator_loss(
    logits: tl.tensor,
    real_filled: tl.tensor,
    fake_filled: tl.tensor,
    real_count: tl.int32,
    fake_count: tl.int32,
    partial_losses: tl.tensor,
    grad_logits: tl.tensor,
) -> None:
    """Program (b, c) takes block b of category c's slots. The entropy's gradient is −p (log p + H)."""
    category, category_count, classes = tl.program_id(1), tl.num_programs(1), tl.arange(0, WIDTH)[None, :]
    slots = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    is_slot, is_class = slots < real_count + fake_count, classes < category_count
    is_real = tl.load(real_filled + category * real_count + slots, slots < real_count, 0) != 0
    is_fake = tl.load(fake_filled + category * fake_count + slots - real_count, is_slot & (slots >= real_count), 0) != 0
    real_weights = tl.where(is_real, 1 / _count_filled(real_filled, category_count * real_count), 0.0)
    fake_weights = tl.where(is_fake, 1 / _count_filled(fake_filled, category_count * fake_count), 0.0)
    offsets = (category * (real_count + fake_count) + slots) * category_count + classes
    values = tl.where(is_class, tl.load(logits + offsets, is_slot & is_class, 0.0), -1e30)
    values -= tl.max(values, 1, keep_dims=True)
    values -= tl.log(tl.sum(tl.exp(values), 1, keep_dims=True))
    shares, is_label = tl.exp(values), (classes == category).to(tl.float32)
    entropies = -tl.sum(shares * values, 1, keep_dims=True)
    losses = (real_weights - fake_weights) * entropies - real_weights * tl.sum(is_label * values, 1, keep_dims=True)
    tl.store(partial_losses + category * tl.num_programs(0) + tl.program_id(0), tl.sum(losses))
    grads = (fake_weights - real_weights) * shares * (values + entropies) + real_weights * (shares - is_label)
    tl.store(grad_logits + offsets, grads, is_slot & is_class)


class _DiscriminatorLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, real_filled: Tensor, fake_filled: Tensor) -> Tensor:
        grid = triton.cdiv(logits.shape[1], BLOCK_ROWS.value), len(logits)
        partial_losses, ctx.grad_logits = logits.new_empty(grid), torch.empty_like(logits)
        counts = real_filled.shape[1], fake_filled.shape[1]
        _compute_discriminator_loss[grid](logits, real_filled, fake_filled, *counts, partial_losses, ctx.grad_logits)
        return partial_losses.sum()

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor | None, ...]:
        return grad_loss * ctx.grad_logits, None, None


def compute_discriminator_loss(logits: Tensor, real: tuple[Tensor, Tensor], fake: tuple[Tensor, Tensor]) -> Tensor:
    if len(logits) > MAX_WIDTH:
        return NotImplemented
    return _DiscriminatorLoss.apply(logits.contiguous(), real[1].contiguous(), fake[1].contiguous())
