"""Each network learns: on a planted graph, its picks are far better after training than before."""

from dataclasses import replace

import numpy as np
import pytest

from harness_datasets.catalog import load_dataset
from harness_datasets.task import Features, Task
from harness_methods.contract import Runtime
from harness_methods.registry import get_built_in_methods
from methods.running import compute_precision

ADVERSARIAL_TRAINING = {
    "rounds": 3,
    "epochs": 2,
    "steps_per_epoch": 10,
    "warm_up_steps": 50,
    "generator_rate": 2e-3,
    "discriminator_rate": 2e-3,
}
NO_ADVERSARIAL_TRAINING = {"rounds": 1, "epochs": 1, "steps_per_epoch": 1, "warm_up_steps": 0, "generator_rate": 0}


@pytest.fixture(scope="module")
def planted():
    """Half of the edges ignore the categories. The features hint at them, under three times as much noise."""
    dataset, rng = load_dataset("synthetic:entities=600,noise=0.5"), np.random.default_rng(0)
    entities, patterns = (rng.standard_normal((size, 50), dtype=np.float32) for size in dataset.graph.counts.shape)
    for members in dataset.gold.members.values():
        entities[list(members)] += rng.standard_normal(50, dtype=np.float32) / 3
    return dataset, Task(
        dataset.graph, dataset.seed_entities, Features("planted", entities, patterns, ""), iterations=3
    )


@pytest.mark.parametrize(
    ("name", "trained", "untrained"),
    [
        ("bootstrapgan-no-pretrain", ADVERSARIAL_TRAINING, NO_ADVERSARIAL_TRAINING),
        (
            "bootstrapgan",
            NO_ADVERSARIAL_TRAINING
            | {"encoder_steps": 30, "encoder_rate": 3e-3, "decoder_steps": 30, "decoder_rate": 3e-3},
            NO_ADVERSARIAL_TRAINING | {"encoder_steps": 0, "decoder_steps": 0},
        ),
        (
            "gbn",
            {"external": (), "first_steps": 40, "rounds": 1, "round_steps": 5, "learning_rate": 5e-3},
            {"external": (), "first_steps": 0, "rounds": 0},
        ),
        (
            "bootstrapnet",
            {
                "first_teacher_steps": 60,
                "first_student_steps": 40,
                "rounds": 2,
                "round_steps": 20,
                "learning_rate": 5e-3,
            },
            {"first_teacher_steps": 0, "first_student_steps": 0, "rounds": 1},
        ),
    ],
)
def test_training_raises_precision_above_chance(planted, name, trained, untrained):
    (dataset, task), method, logged = planted, get_built_in_methods()[name], []

    def measure_precision(changes):
        config = replace(method.config, **changes)
        runtime = Runtime(np.random.default_rng(0), log=lambda **losses: logged.extend(losses.values()))
        expansions = list(method.expand(task, config, runtime))
        assert len(expansions) == method.count_yields(task, config)
        return compute_precision(dataset, expansions[-1])

    before, after = measure_precision(untrained), measure_precision(trained)
    assert after > max(55, before + 15)  # chance: 25
    assert logged and all(loss.isfinite() and not loss.requires_grad for loss in logged)
