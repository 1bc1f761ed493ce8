"""Tests the truncated, optionally quantized model that gives `expand` its token states."""

import shutil

import numpy as np
import pytest
import torch

from harness.expansion.corpus.vectors import MODELS, create_encoder
from harness_datasets.features.language_model import Passage
from harness_datasets.features.token_encoder import TokenEncoder

transformers = pytest.importorskip("transformers")
PASSAGE = Passage("ab and c", ((0, 2), (7, 8)))


@pytest.fixture(autouse=True)
def cpu_without_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr("harness_datasets.features.masked_lm.get_usable_device", lambda: "cpu")


def compute_expected_states(model, layer):
    inputs = transformers.AutoTokenizer.from_pretrained(model)(PASSAGE.text, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(model)(**inputs, output_hidden_states=True).hidden_states
    return np.array([states[layer][0, 1:3].mean(0).numpy(), states[layer][0, 4].numpy()])


def test_other_models_are_read_at_five_sixths_of_their_depth_in_full_precision(model):
    states = create_encoder("en", model).network.encode_tokens([PASSAGE])
    assert states == pytest.approx(compute_expected_states(model, 5), abs=0.005)


def test_fast_default_has_fewer_layers_and_its_own_cache_key(model, monkeypatch):
    monkeypatch.setitem(MODELS, "en", model)
    fast = create_encoder("en")
    states, expected = fast.network.encode_tokens([PASSAGE]), compute_expected_states(model, 4)
    assert np.linalg.norm(states - expected) < 0.1 * np.linalg.norm(expected)
    if torch.backends.quantized.engine == "x86":
        assert np.abs(states - expected).max() > 0.005
    assert fast.digest not in (create_encoder("en", fast=False).digest, TokenEncoder(model, 7 / 12, False).digest)


def test_capitals_are_restored_only_in_text_that_has_none(model, tmp_path):
    directory = shutil.copytree(model, tmp_path / "cased")
    (directory / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    vocabulary = directory / "vocab.txt"
    vocabulary.write_text(vocabulary.read_text() + "\nPeru\nOther")
    network = TokenEncoder(str(directory), 1, False).network
    assert network.restore_capitals("UN \n peru and other, peru.") == "UN \n Peru and other, Peru."
    assert network.restore_capitals("Lima and peru") == "Lima and peru"
    assert network.restore_capitals("北京 42") == "北京 42"
