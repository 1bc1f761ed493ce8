import copy

import pytest
import torch
from torch_geometric.nn import TransformerConv

from harness_methods.nn.config import NetworkConfig
from harness_methods.nn.decoder import evaluate
from harness_methods.nn.encoder import attend
from harness_methods.nn.kernels.cpu.dense import Dropout
from methods import reference_implementations as reference

CONFIG = NetworkConfig(width=reference.WIDTH, dropout=0.0)


@pytest.mark.parametrize(
    "shape", [{}, {"entity_count": 30, "pattern_count": 12}, {"feature_width": 20}, {"feature_width": 3}]
)
def test_training_pass_and_gradients_follow_the_equations(float64, shape):
    task = reference.build_small_task(**shape)
    encoder, graph = reference.build_encoder_and_graph(task, CONFIG)
    actual = torch.cat(encoder(graph))
    reference.assert_same_with_gradients(actual, torch.cat(reference.encode(encoder, task)), encoder)


def test_evaluation_uses_running_statistics_of_both_node_types(float64, task):
    encoder, graph = reference.build_encoder_and_graph(
        task, NetworkConfig(width=reference.WIDTH, layers=1, dropout=0.0)
    )
    before = encoder.norms[0].running_mean.clone()
    encoder(graph)
    linked, entities, patterns = reference.to_dense(task)
    rows = torch.cat(
        [
            reference.attend(encoder.entity_updates[0], entities, patterns, linked),
            reference.attend(encoder.pattern_updates[0], patterns, entities, linked.T),
        ]
    )
    expected = 0.9 * before + 0.1 * rows.relu().mean(0)
    torch.testing.assert_close(encoder.norms[0].running_mean, expected)
    torch.testing.assert_close(evaluate(encoder, graph).entities, reference.encode(encoder, task, training=False)[0])


def test_dropout_applies_to_attention_weights_and_layer_outputs(float64, task):
    encoder, graph = reference.build_encoder_and_graph(task, NetworkConfig(width=reference.WIDTH, dropout=0.3))
    random_copy = copy.deepcopy(encoder.random_source)

    def iter_masks():
        sides = graph.to_entities, graph.to_patterns
        while True:
            on_edges = [random_copy.draw_dropout(0.3)(torch.ones(len(edges))) for edges in sides]
            on_rows = [random_copy.draw_dropout(0.3)(torch.ones(edges.shape[0], reference.WIDTH)) for edges in sides]
            tables = (
                torch.zeros(edges.shape).index_put((edges.targets, edges.sources), mask)
                for edges, mask in zip(sides, on_edges, strict=True)
            )
            yield *tables, torch.cat(on_rows)

    reference.assert_same_with_gradients(
        encoder(graph).entities, reference.encode(encoder, task, masks=iter_masks())[0], encoder
    )


def test_attention_matches_pytorch_geometric_transformer_conv(float64, task):
    encoder, graph = reference.build_encoder_and_graph(task, CONFIG)
    layer, convolution = encoder.entity_updates[0], TransformerConv(reference.WIDTH, reference.WIDTH, bias=False)
    weights = {
        "query": layer.query,
        "key": layer.key,
        "value": layer.value,
        "skip": (1 + layer.epsilon) * layer.residual,
    }
    state = {name: torch.zeros_like(value) for name, value in convolution.state_dict().items()}
    convolution.load_state_dict(state | {f"lin_{name}.weight": weight for name, weight in weights.items()})
    edges = graph.to_entities
    expected = convolution(graph.features[::-1], torch.stack([edges.sources, edges.targets]).long())
    torch.testing.assert_close(attend(*graph.features, edges, layer(), Dropout()), expected)
