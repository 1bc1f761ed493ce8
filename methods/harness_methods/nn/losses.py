"""The losses of a classifier over the categories, and those of adversarial training."""

from torch import Tensor

from harness_methods.nn.kernels.dispatch import fused
from harness_methods.nn.selection import PaddedPicks


def compute_entropy(logits: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(-1)
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def compute_cross_entropy(logits: Tensor, slots: PaddedPicks) -> Tensor:
    """Return the cross-entropy of each slot's (..., categories, slots, classes) `logits` against its category."""
    return -logits.log_softmax(-1).gather(-1, slots.category_indices[..., None]).squeeze(-1)


@fused()
def compute_discriminator_loss(logits: Tensor, real: PaddedPicks, fake: PaddedPicks) -> Tensor:
    """Return L_D = mean_real [H(e) − log D(c_e|e)] − mean_fake H(e).

    `logits` is (categories, real slots then fake slots, categories).
    """
    real_logits, fake_logits = logits.split([real.entities.shape[1], fake.entities.shape[1]], dim=1)
    real_losses = compute_entropy(real_logits) + compute_cross_entropy(real_logits, real)
    return real.mean(real_losses) - fake.mean(compute_entropy(fake_logits))


def compute_generator_loss(log_scores: Tensor, picks: PaddedPicks, rewards: Tensor) -> Tensor:
    """Return L_G = −(1/k) Σ_t Σ_c mean_{e picked by c at t} ℓ_t(c,e) · reward. All are (k, categories, slots)."""
    return picks.mean(log_scores * rewards, 2).sum() / -len(rewards)
