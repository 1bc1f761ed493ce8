"""The manual's variants of BootstrapGAN, and the loading of trained models."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import harness
from harness.registry.configs import resolve_config
from harness.registry.plugins import load_plugin
from harness.registry.serialization import MethodBundle
from harness.running.trials.trial import run_trial
from harness_datasets.features.vectors import load_features

DOCS = Path(__file__).parents[1] / "docs"
DATASET = "synthetic:entities=150"
SHORT_SCHEDULE = {
    "layers": 1,
    "rounds": 3,
    "steps_per_epoch": 2,
    "warm_up_steps": 2,
    "encoder_steps": 2,
    "decoder_steps": 2,
}
PLUGINS = {
    re.search(r'name="(.*?)"', block)[1]: block
    for page in ("variants.md", "walkthrough-method.md")
    for block in re.findall("```python\n(.*?)```", (DOCS / page).read_text(), re.S)
    if "METHODS" in block
}


@pytest.fixture(scope="module")
def task():
    dataset = harness.load_dataset(DATASET)
    return harness.Task(dataset.graph, dataset.seed_entities, load_features(dataset.graph, "corpus"), iterations=4)


def train(method, task, directory, random_seed=0, **changes):
    """Return the last picks of a trial at the quick budget."""
    config = resolve_config(method, "quick", overrides=changes)
    *_, step = run_trial(method, task, config, random_seed, output_directory=directory)
    return step.expansion


def to_rows(task, picks):
    return [[p.iteration, task.categories[p.category], task.graph.entities[p.entity], p.score] for p in picks]


@pytest.mark.parametrize("name", ["log-reward", "early-examples", "vector-critic", "sage-gan"])
def test_documented_variant_changes_training_and_loads_again(name, task, tmp_path):
    assert len(PLUGINS[name].splitlines()) < 40
    (path := tmp_path / "variant.py").write_text(PLUGINS[name])
    (method,), parent = load_plugin(path), harness.get_method("bootstrapgan")
    bundle, changes = MethodBundle(method), SHORT_SCHEDULE | ({"max_real_count": 12} if "early" in name else {})
    parent_picks = train(parent, task, tmp_path, **SHORT_SCHEDULE)
    with bundle.activate():
        picks = train(method, task, tmp_path, **changes)
        assert train(method, task, tmp_path, **changes) == picks != parent_picks

    assert harness.load_model(tmp_path, name, DATASET, plugins=[path]).picks.values.tolist() == to_rows(task, picks)
    assert parent.published and not method.published
    assert method.standard == parent.standard and method.uses_gpu
    assert MethodBundle(load_plugin(path)[0]).digest == bundle.digest
    with pytest.raises(harness.InputError, match="which method='bootstrapgan' does not build"):
        harness.load_model(tmp_path, "bootstrapgan", DATASET)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("bootstrapgan", SHORT_SCHEDULE),
        ("bootstrapgan-guided", SHORT_SCHEDULE),
        ("gbn", {"external": (), "first_steps": 3}),
        ("bootstrapnet", {"first_teacher_steps": 3, "first_student_steps": 3}),
    ],
)
def test_loaded_weights_give_the_trials_picks(name, changes, task, tmp_path):
    picks = train(harness.get_method(name), task, tmp_path, random_seed=5, **changes)
    model = harness.load_model(tmp_path / "weights.safetensors", name, DATASET)
    assert model.picks.values.tolist() == to_rows(task, picks)
    assert model.embeddings.shape == (150, 50)


def test_load_model_rejects_other_inputs_and_damaged_files(task, tmp_path):
    def load(dataset=DATASET, method="bootstrapgan"):
        harness.load_model(tmp_path, method, dataset)

    file, features = tmp_path / "weights.safetensors", replace(task.features, entities=task.features.entities + 1)
    with pytest.raises(harness.InputError, match="Cannot read the weights"):
        load()
    train(harness.get_method("bootstrapgan"), replace(task, features=features), tmp_path, **SHORT_SCHEDULE)
    with pytest.raises(harness.InputError, match="other vectors than features='corpus'"):
        load()
    with pytest.raises(harness.InputError, match="another graph"):
        load("synthetic:entities=151")
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(harness.InputError, match="Cannot read the weights"):
        load()
    safetensors.torch.save_file({"weight": torch.ones(1)}, file)
    with pytest.raises(harness.InputError, match="no valid 'ese_harness' metadata"):
        load()


def use_attribute(task, config, runtime):
    yield harness.nn.Encoder


def use_local_import(task, config, runtime):
    from harness.nn import Encoder

    yield Encoder


def use_local_module(task, config, runtime):
    from harness import nn

    yield nn.Encoder


@pytest.mark.parametrize("expand", [use_attribute, use_local_import, use_local_module])
def test_code_hash_covers_the_public_parts(expand):
    bundle = MethodBundle(replace(harness.get_method("gmr"), expand=expand))
    assert "harness_methods.nn.encoder" in bundle._project_hashes
    assert not bundle.uncacheable_reasons


def test_get_method_inside_a_function_is_not_cached():
    def expand(task, config, runtime):
        return harness.get_method("gmr").expand(task, config, runtime)

    (reason,) = MethodBundle(replace(harness.get_method("gmr"), expand=expand)).uncacheable_reasons
    assert "finds code by name" in reason


def test_get_method_suggests_nearest_name():
    with pytest.raises(harness.InputError, match="bootstrapgan"):
        harness.get_method("bootstrapgam")


def test_guided_generator_learns_the_guides_picks(task, tmp_path):
    from harness_methods import probe
    from harness_methods.bootstrapgan.guided import GUIDE_CONFIG

    prepared = probe.build_feature_arrays(task.graph, task.features.entities, GUIDE_CONFIG)
    short_task = replace(task, iterations=2, picks_per_iteration=3)
    *_, guide = probe.expand(short_task, GUIDE_CONFIG, harness.Runtime(np.random.default_rng(0), prepared=prepared))

    def count_shared_picks(imitation_weight):
        changes = {"imitation_steps": 0, "steps_per_epoch": 30, "generator_rate": 0.01, "layers": 1}
        weights = {"imitation_weight": imitation_weight, "adversarial_weight": 0}
        picks = train(harness.get_method("bootstrapgan-guided"), short_task, tmp_path, **changes, **weights)
        return len({pick[:2] for pick in picks} & {pick[:2] for pick in guide})

    assert count_shared_picks(0) < 0.3 * len(guide) < 0.7 * len(guide) < count_shared_picks(1)
    pretrained = train(harness.get_method("bootstrapgan-guided"), short_task, tmp_path, layers=1, generator_rate=0)
    assert {pick[:3] for pick in pretrained} == {pick[:3] for pick in guide}
