"""The parts of a trial's spec that describe its corpus and features, and a method's default configs."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.options import BUDGETS
from harness.records.paths import hash_paths_in_value, make_source_id, shorten_path
from harness.records.record import DefaultConfigs, TrialSpec
from harness.registry.configs import resolve_config, serialize_config
from harness_datasets.dataset import Dataset
from harness_datasets.features.vectors import BUILT_IN_FEATURES
from harness_datasets.support.errors import InputError, UnavailableError
from harness_datasets.task import Features
from harness_methods.contract import Input, Method


def add_corpus(setting: TrialSpec, dataset: Dataset) -> TrialSpec:
    """Return `setting` with the corpus's hash, or without the corpus among its inputs if `dataset` has none."""
    if Input.CORPUS in setting.inputs and dataset.corpus is not None:
        return replace(setting, hashes=setting.hashes | {"corpus": dataset.corpus.digest})
    return replace(setting, inputs=[name for name in setting.inputs if name != Input.CORPUS])


def add_features(
    setting: TrialSpec, choice: str, vectors: Features | UnavailableError, default_features: str
) -> TrialSpec:
    name, hashes = (vectors.name, {"features": vectors.digest}) if isinstance(vectors, Features) else (choice, {})
    is_path = name not in BUILT_IN_FEATURES and Path(choice).expanduser().exists()
    models = vectors.models if isinstance(vectors, Features) and Input.VECTORS in setting.inputs else ()
    inputs = (str(Input.LANGUAGE_MODEL) if models and each == Input.VECTORS else each for each in setting.inputs)
    return replace(
        setting,
        features=_shorten_absolute_path(name),
        feature_models=list(map(_shorten_absolute_path, models)),
        inputs=list(dict.fromkeys(inputs)),
        own_features=name == default_features,
        hashes=setting.hashes | hashes,
        sources=setting.sources | {"features": make_source_id(choice) if is_path else name},
    )


def _shorten_absolute_path(name: str) -> str:
    return shorten_path(name) if Path(name).expanduser().is_absolute() else name


def list_default_configs(method: Method[Any]) -> DefaultConfigs:
    configs: DefaultConfigs = {budget: {} for budget in BUDGETS}
    for budget, by_dataset in configs.items():
        for name in ("", *method.per_dataset):
            with suppress(InputError):  # A budget that is not in use may be invalid.
                by_dataset[name] = hash_paths_in_value(serialize_config(resolve_config(method, budget, name)))
    return configs
