import torch

from harness_datasets.graph import Graph
from harness_methods.gbn.model import CosineDecoder, GlobalEncoder, build_augmented_edges
from harness_methods.nn.config import NetworkConfig
from harness_methods.nn.decoder import roll_out
from methods import reference_implementations as reference


def test_keys_include_depth_and_slot_position(float64, task):
    edge_list = build_augmented_edges(task.graph, 2)
    encoder, graph = reference.build_encoder_and_graph(
        task, NetworkConfig(width=reference.WIDTH, layers=1, dropout=0.0), GlobalEncoder, edge_list
    )
    _, entities, patterns = reference.to_dense(task)

    def attend(layer, targets, sources, endpoints):
        query, key, value, residual = layer.query, layer.key, layer.value, layer.residual
        key, rows = torch.cat([key, layer.depth_key, layer.position_key], dim=1), []
        for i, target in enumerate(targets):
            neighbours, kinds = endpoints[1][endpoints[0] == i], edge_list.kinds[endpoints[0] == i]
            inputs = torch.cat([sources[neighbours], layer.depths[kinds // 3], layer.positions[kinds % 3]], dim=1)
            alpha = (inputs @ key.T @ (query @ target) / 6**0.5).softmax(0)
            rows.append((1 + layer.epsilon) * residual @ target + alpha @ sources[neighbours] @ value.T)
        return torch.stack(rows)

    rows = torch.cat(
        [
            attend(encoder.entity_updates[0], entities, patterns, edge_list[:2]),
            attend(encoder.pattern_updates[0], patterns, entities, edge_list[1::-1]),
        ]
    )
    expected = reference.apply_batch_norm(encoder.norms[0], rows, training=True)[: len(entities)]
    reference.assert_same_with_gradients(encoder(graph).entities, expected, encoder)


def test_two_hop_edges_need_two_neighbours_and_are_ranked_by_support():
    # a's neighbours are b, c and d. All three have "@ENTITY y", two have "x @ENTITY z", one has "w @ENTITY".
    pattern_entities = {"@ENTITY hub": "abcd", "@ENTITY y": "bcd", "x @ENTITY z": "bc", "w @ENTITY": "d"}
    graph = Graph.from_edges(
        (entity, pattern, 1) for pattern, entities in pattern_entities.items() for entity in entities
    )

    def get_extra_edges(max_extra_edges):
        rows = zip(*build_augmented_edges(graph, max_extra_edges), strict=True)
        return {(graph.entities[e], graph.patterns[p], kind) for e, p, kind in rows if kind >= 3}

    assert get_extra_edges(5) == {("a", "@ENTITY y", 3), ("a", "x @ENTITY z", 4), ("d", "x @ENTITY z", 4)}
    assert get_extra_edges(1) == {("a", "@ENTITY y", 3), ("d", "x @ENTITY z", 4)}
    assert get_extra_edges(0) == set()


def test_the_log_score_is_a_softmax_of_cosines_over_the_categories(tensors):
    decoder, (embeddings,) = (
        CosineDecoder(reference.WIDTH, tensors.random_source),
        reference.make_random_tensors((27, reference.WIDTH)),
    )
    states = roll_out(decoder, embeddings, tensors, 2).states
    cosines = torch.stack([reference.compute_cosine(state, embeddings[9]) for state in states[1]])
    actual = decoder.compute_log_scores(states, embeddings, torch.tensor([[8], [9]]))[1, :, 0]
    torch.testing.assert_close(actual, (cosines.exp() / cosines.exp().sum()).log())
