"""The operators on a decoder's (categories, entities) scores."""

from torch import Tensor

from harness_methods.nn.kernels.cpu import scores as cpu_scores
from harness_methods.nn.kernels.dispatch import fused


@fused()
def compute_bilinear_scores(states: Tensor, form: Tensor, embeddings: Tensor) -> Tensor:
    """Return h_cᵀ F v_e for each row h_c of `states` and each row v_e of `embeddings`, where F is `form`."""
    return states @ form @ embeddings.T


@fused()
def standardise(scores: Tensor) -> Tensor:
    """Return `scores` standardised by the mean and the deviation of each whole (categories, entities) matrix."""
    centred = scores - scores.mean((-2, -1), keepdim=True)
    degrees_of_freedom = max(1, scores.shape[-2] * scores.shape[-1] - 1)
    # `std` is ten times slower than `norm` on a CPU.
    return centred * (degrees_of_freedom**0.5 / centred.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-12))


@fused(cpu_scores.log_scores)
def compute_log_scores(queries: Tensor, embeddings: Tensor, entities: Tensor) -> Tensor:
    """Return ℓ_t(c,e) = log softmax_e(s) + log softmax_c(s) for the (steps, n) `entities`.

    s is q_c·v_e standardised, and neither softmax is masked.
    """
    scores = standardise(queries @ embeddings.T)
    indices = entities[:, None].expand(-1, scores.shape[1], -1)
    return scores.log_softmax(2).gather(2, indices) + scores.gather(2, indices).log_softmax(1)
