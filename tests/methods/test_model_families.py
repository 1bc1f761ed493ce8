"""Tiny untrained models that differ from BERT: in their tokenizer, their attention or the weights that they have."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from pytest import approx

from harness_datasets.features.language_model import MaskedLmEncoder, Passage, Prompt
from harness_datasets.support.errors import InputError
from harness_methods import cgexpan
from harness_methods.tiny_task import make_tiny_task

transformers = pytest.importorskip("transformers")
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
PASSAGES = [Passage("x a", ((0, 1),)), Passage("a x", ((2, 3),))]


def save_model_that_predicts(directory, tokenizer, tokens):
    """Saves a model whose likeliest predictions are always `tokens`, in order."""
    network = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(tokenizer), **SIZES))
    for rank, token_id in enumerate(tokenizer.convert_tokens_to_ids(tokens)):
        network.get_output_embeddings().bias.data[token_id] = 100 - 10 * rank
    network.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def test_byte_level_tokens_are_decoded_to_whole_words(tmp_path):
    merges = [("o", "x"), ("Ġ", "ox"), ("e", "n")]
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"Ġaoxen", *map("".join, merges)]
    tokenizer = transformers.RobertaTokenizer({token: index for index, token in enumerate(tokens)}, merges)
    network = MaskedLmEncoder(save_model_that_predicts(tmp_path, tokenizer, ["Ġox", "en"])).network
    assert network.predict_words(PASSAGES, 2) == [["ox", "en"], ["ox"]]


def test_sentencepiece_tokens_are_decoded_to_whole_words(tmp_path):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", "▁a", "▁x", "▁ox", "en"]
    tokenizer = transformers.XLMRobertaTokenizer([(token, -1.0) for token in tokens])
    network = MaskedLmEncoder(save_model_that_predicts(tmp_path, tokenizer, ["▁ox", "en"])).network
    assert network.predict_words(PASSAGES, 2) == [["ox"], ["ox"]]


def test_model_without_head_encodes_but_cannot_predict(model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    transformers.BertModel.from_pretrained(model).save_pretrained(tmp_path)
    expected, actual = (
        MaskedLmEncoder(path).network.encode_spans(PASSAGES, Prompt("[MASK]")) for path in (model, str(tmp_path))
    )
    assert (actual["mask"] == expected["mask"]).all()
    with pytest.raises(InputError, match="no masked-language head"):
        cgexpan.prepare(make_tiny_task(), replace(cgexpan.CgExpanConfig(), model=str(tmp_path))).compute()


def test_missing_layer_weights_are_rejected(model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 7}))
    with pytest.raises(InputError, match=r"they lack bert\.encoder\.layer\.6"):
        MaskedLmEncoder(str(tmp_path)).encode(PASSAGES, None, "")


def test_unreadable_vocabulary_file_is_rejected(model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    (tmp_path / "vocab.txt").rename(tmp_path / "vocab.json")
    with pytest.raises(InputError, match="no vocabulary"):
        MaskedLmEncoder(str(tmp_path)).encode(PASSAGES, None, "")


def test_parallel_prompt_preserves_sliding_window_attention(model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    special_ids = dict.fromkeys([f"{name}_token_id" for name in ("pad", "bos", "eos", "cls", "sep")], 0)
    config = transformers.ModernBertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **SIZES, **special_ids)
    torch.manual_seed(0)
    transformers.ModernBertForMaskedLM(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    network, passages = MaskedLmEncoder(str(tmp_path)).network, [Passage("a b c " * 20 + "x y z " * 30, ((0, 1),))]
    expected, actual = (
        network.encode_spans(passages, Prompt("@ENTITY and [MASK]", beside)) for beside in (False, True)
    )
    assert actual["entity"] == approx(expected["entity"], abs=0.01)
