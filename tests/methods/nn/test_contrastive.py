from collections import Counter

import numpy as np
import pytest
import torch

from harness_methods.nn.contrastive import ContrastiveLoss, _sample_negative_pairs
from harness_methods.nn.graph import NodeFeatures, find_components
from harness_methods.nn.random_source import RandomSource
from methods import reference_implementations as reference


def test_contrastive_loss_and_gradients(task, tensors, monkeypatch):
    loss = ContrastiveLoss(task.graph, 10**6, tensors.random_source)
    tables = torch.nn.ParameterList(tensors.random_source.init_uniform(1, size, 4) for size in task.graph.counts.shape)
    linked = task.graph.adjacency.toarray() > 0
    labels, terms = find_components(task.graph), []
    for side, (pair_set, adjacency) in enumerate(zip(loss._pair_sets, (linked @ linked.T, linked), strict=True)):
        permutations = pair_set.draw_permutations()
        monkeypatch.setattr(pair_set, "draw_permutations", lambda permutations=permutations: permutations)
        degrees = adjacency.sum(0)
        is_central = (degrees >= max(2, np.percentile(degrees, 10))) & (degrees <= np.percentile(degrees, 90))
        positives = [(e, x) for e, x in zip(*adjacency.nonzero(), strict=True) if is_central[x] and (side or e != x)]
        negatives = [
            (permutations[0][e], permutations[1][y])
            for draw in pair_set.negatives
            for e, y in zip(draw.targets, draw.sources, strict=True)
        ]
        assert len(negatives) == 5 * len(positives)
        assert all(labels[0][e] != labels[side][y] for e, y in negatives)
        similarities = torch.nn.functional.cosine_similarity(tables[0][:, None], tables[side], dim=2).exp()
        negative_sums = [sum(similarities[e, y] for anchor, y in negatives if anchor == e) for e in range(len(linked))]
        terms += [-(similarities[e, x] / (similarities[e, x] + negative_sums[e])).log() for e, x in positives]
    reference.assert_same_with_gradients(loss(NodeFeatures(*tables)), torch.stack(terms).mean(), tables)


def test_negatives_are_uniform_over_pairs_in_different_components():
    anchors, others = np.array([1, 0, 0, 2]), np.array([0, 1, 2, 0, 1])
    drawn = Counter(zip(*_sample_negative_pairs(anchors, others, 26_000, np.random.default_rng(0)), strict=True))
    assert set(drawn) == {(e, y) for e in range(4) for y in range(5) if anchors[e] != others[y]}
    assert list(drawn.values()) == pytest.approx([2000] * 13, rel=0.08)


def test_contrastive_kernels_match_equations(task):
    def loss(*tables):
        return ContrastiveLoss(task.graph, 10**6, RandomSource(np.random.default_rng(0)))(NodeFeatures(*tables))

    tables = reference.make_random_tensors(*((size, 50) for size in task.graph.counts.shape))
    reference.assert_kernel_matches_equation(
        lambda *rows: 100 * loss(*rows), *(rows.requires_grad_() for rows in tables)
    )
