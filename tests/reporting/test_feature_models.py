"""Features that a language model encoded, as the tables show them."""

from pathlib import Path

import pytest

import harness
from harness_datasets.features.lm_features import ViewConfig
from running.support import SMALL_DATASET


@pytest.mark.parametrize("kind", ["encoder", "probe"])
def test_a_row_has_the_model_and_the_encoding_time(kind, model, command, tmp_path, monkeypatch):
    if kind == "encoder":
        pytest.importorskip("sentence_transformers")
    monkeypatch.setattr("harness_datasets.features.lm_features.ViewConfig", lambda: ViewConfig(model=model))
    options = {"features": model if kind == "encoder" else "probe", "inline": True, "quiet": True}
    computed, cached = (harness.run("nearest", SMALL_DATASET, out=tmp_path / name, **options).iloc[0] for name in "ab")
    assert computed["inputs"] == "language model"
    assert cached["preparation_seconds"] == computed["preparation_seconds"] > 0
    note, table = f"Features from a language model ({Path(model).name}): ", command("leaderboard", tmp_path / "a")
    assert f"{note}nearest." in table and "ord vectors" not in table
    assert f"{note}Nearest neighbours on {SMALL_DATASET}." in command("leaderboard", tmp_path / "a", "--summary")
