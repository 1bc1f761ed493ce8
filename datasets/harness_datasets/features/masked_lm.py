"""Runs a masked language model. Only this module imports torch, so that cached states load at once."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, logging

from harness_datasets.features.language_model import MASK, Passage, Prompt
from harness_datasets.graph import ENTITY_PLACEHOLDER
from harness_datasets.support.cache import Arrays
from harness_datasets.support.errors import InputError
from harness_datasets.support.hardware import get_usable_core_count, get_usable_device

BATCH_TOKENS = {"cpu": 768, "cuda": 16_384}
"""A small batch stays in a CPU's cache, while a GPU needs a large one to be busy."""
MAX_TOKENS = 400
"""The maximum length of a passage. A span beyond it has a zero state."""


class _Row(NamedTuple):
    """One token sequence, and the positions whose states are returned."""

    ids: list[int]
    spans: list[range]
    masks: list[int]
    """The index of each span's mask token, if there is a prompt."""
    positions: Sequence[int] = ()
    attends: np.ndarray | None = None
    """(tokens, tokens): whether each token attends to each other. None means full attention."""


class MaskedLm:
    entity_depth = 5 / 6
    """The relative depth at which entity states are read. Later layers specialise in predicting tokens."""

    def __init__(self, directory: Path, depth: float = 1.0) -> None:
        """Loads the model in `directory`. `depth` is the fraction of its layers that are run."""
        self._device = get_usable_device()
        has_bfloat16 = self._device == "cpu" and torch.cpu._is_avx512_bf16_supported()
        self._dtype = torch.bfloat16 if has_bfloat16 else torch.float32
        # Batches run side by side on the cores that torch is not using. Their number changes no result.
        self._thread_count = max(1, get_usable_core_count() // torch.get_num_threads()) if self._device == "cpu" else 1
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(directory, local_files_only=True, split_special_tokens=True)
            config = AutoConfig.from_pretrained(directory, local_files_only=True)
            config.num_hidden_layers = max(round(depth * config.num_hidden_layers), 1)
            # Safetensors only: other weights are pickles.
            model, loading_info = AutoModelForMaskedLM.from_pretrained(
                directory, config=config, local_files_only=True, use_safetensors=True, output_loading_info=True
            )
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"Cannot load {directory} as a masked language model: {str(error)[:200]}") from None
        if not self._tokenizer.mask_token:
            raise InputError(f"The tokenizer in {directory} has no mask token. Name a model such as BERT or RoBERTa.")
        if set(self._tokenizer.get_vocab()) <= set(self._tokenizer.get_added_vocab()):
            raise InputError(f"The tokenizer in {directory} has no vocabulary, so every word would be unknown.")
        # transformers initialises missing parameters at random, and only logs it.
        missing_keys = sorted(loading_info["missing_keys"])
        if encoder_keys := [key for key in missing_keys if key.startswith(f"{model.base_model_prefix}.")]:
            raise InputError(f"The weights in {directory} do not match its config.json: they lack {encoder_keys[0]}.")
        self._directory, self._has_head = directory, not missing_keys
        self._model = model.to(self._device, self._dtype).eval()
        self._batch = threading.local()
        self._restrict_last_layer()

    def encode_spans(self, passages: Sequence[Passage], prompt: Prompt | None) -> Arrays:
        """Returns (spans, width) arrays: `entity`, the mean state of a span's tokens, and `mask`, its mask's state."""
        rows = list(self._build_rows(passages, prompt))
        batches = _split_into_batches(rows, BATCH_TOKENS[self._device])
        with ThreadPoolExecutor(self._thread_count) as pool:
            results = pool.map(lambda batch: self._encode_batch([rows[index] for index in batch]), batches)
            states_by_row = {
                index: states
                for pair in zip(batches, results, strict=True)
                for index, states in zip(*pair, strict=True)
            }
        states = np.concatenate([states_by_row[index] for index in range(len(rows))])
        has_part = {"entity": prompt is None or ENTITY_PLACEHOLDER in prompt.template, "mask": prompt is not None}
        return {name: states[:, column] for column, name in enumerate(has_part) if has_part[name]}

    def require_head(self) -> None:
        """Raises InputError unless the model has a trained head. Only `predict_words` needs one."""
        if not self._has_head:
            raise InputError(
                f"The model in {self._directory} has no masked-language head, so it cannot predict words. "
                "Name a model such as BERT or RoBERTa."
            )

    @torch.inference_mode()
    def predict_words(self, passages: Sequence[Passage], count: int) -> list[list[str]]:
        """Returns, for each masked span, the whole words among the `count` most probable tokens."""
        self.require_head()
        rows = list(self._build_rows(passages, Prompt(MASK)))
        inputs = self._build_inputs(rows)
        is_mask = self._batch.is_mask

        # The output layer is a third of the model, and is needed only at the masks.
        def select_masks(module: torch.nn.Module, arguments: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
            return (arguments[0][is_mask],)

        with self._model.get_output_embeddings().register_forward_pre_hook(select_masks):
            logits = self._model(**inputs).logits
        logits = logits[is_mask] if logits.dim() == 3 else logits
        starts = [start for passage in passages for start, _ in passage.spans]
        return [
            [word for token_id in token_ids if (word := self._decode_word(token_id, is_text_start=start == 0))]
            for token_ids, start in zip(logits.topk(count).indices.tolist(), starts, strict=True)
        ]

    def _decode_word(self, token_id: int, is_text_start: bool) -> str:
        """Returns the token's text without a marker such as Ġ or ▁, or "" if the token only continues a word."""
        word = str(self._tokenizer.decode([token_id])).strip()
        # A byte-level tokenizer has two tokens for a word: one after a space, and one for the start of a text.
        spellings = [f" {word}", word] if is_text_start else [f" {word}"]
        return word if [token_id] in self._tokenizer(spellings, add_special_tokens=False)["input_ids"] else ""

    def _build_rows(self, passages: Sequence[Passage], prompt: Prompt | None) -> Iterator[_Row]:
        texts = [passage.text for passage in passages]
        tokens = self._tokenizer(texts, truncation=True, max_length=MAX_TOKENS, return_offsets_mapping=True)
        prefix, suffix = self._tokenize_prompt(prompt.template) if prompt else ([], [])
        mask = (prefix + suffix).index(self._tokenizer.mask_token_id) if prompt else 0
        for passage, ids, offsets in zip(passages, tokens["input_ids"], tokens["offset_mapping"], strict=True):
            bounds = np.array(offsets)
            token_indices = (
                np.flatnonzero((bounds[:, 1] > start) & (bounds[:, 0] < end)) for start, end in passage.spans
            )
            spans = [
                range(span_tokens[0], span_tokens[-1] + 1) if len(span_tokens) else range(len(ids) - 1, len(ids) - 1)
                for span_tokens in token_indices
            ]
            if prompt is None:
                yield _Row(ids, spans, [])
            elif prompt.is_levitated and self._supports_levitated_prompts:
                yield _append_levitated_prompts(ids, spans, prefix, suffix, mask)
            else:
                for span in spans:
                    span_tokens = ids[span.start : span.stop] if ENTITY_PLACEHOLDER in prompt.template else []
                    start = span.start + len(prefix)
                    yield _Row(
                        ids[: span.start] + prefix + span_tokens + suffix + ids[span.stop :],
                        [range(start, start + len(span_tokens))],
                        [span.start + mask + len(span_tokens) * (mask >= len(prefix))],
                    )

    def _tokenize_prompt(self, template: str) -> tuple[list[int], list[int]]:
        """Returns the token ids before and after the span. A placeholder word preserves leading spaces."""

        def tokenize(text: str, after_word: bool) -> list[int]:
            before, masked, after = text.partition(MASK)
            if masked:
                return [*tokenize(before, after_word), self._tokenizer.mask_token_id, *tokenize(after, True)]
            joined = ("x" if after_word else " ") + text.rstrip()
            tokens = self._tokenizer(joined, add_special_tokens=False, return_offsets_mapping=True)
            return [id_ for id_, (_, end) in zip(tokens["input_ids"], tokens["offset_mapping"], strict=True) if end > 1]

        prefix, _, suffix = template.partition(ENTITY_PLACEHOLDER)
        return tokenize(prefix, False), tokenize(suffix, True)

    @cached_property
    def _supports_levitated_prompts(self) -> bool:
        """Whether a levitated prompt leaves the text's states unchanged. Some models ignore or reject the inputs.

        A short text exposes a model that ignores the attention mask. A long one exposes a model whose sliding window
        the mask replaces.
        """
        # The margin leaves positions for the prompt.
        max_length = min(MAX_TOKENS, getattr(self._model.config, "max_position_embeddings", MAX_TOKENS) - 16)
        return all(map(self._is_unchanged_by_prompt, (5, max_length)))

    def _is_unchanged_by_prompt(self, token_count: int) -> bool:
        text = " ".join(f"one of them {number}" for number in range(token_count))
        ids = self._tokenizer(text, truncation=True, max_length=token_count)["input_ids"]
        spans = [range(1, 4)]
        try:
            [prompted] = self._encode_batch(
                [_append_levitated_prompts(ids, spans, [], [self._tokenizer.mask_token_id] * 8, 0)]
            )
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
            return False
        [plain] = self._encode_batch([_Row(ids, spans, [])])
        difference, magnitude = (
            np.linalg.norm(state.astype(np.float32)) for state in (prompted[0, 0] - plain[0, 0], plain[0, 0])
        )
        return bool(difference < 0.03 * magnitude)

    def _restrict_last_layer(self) -> None:
        """Restricts the last feed-forward block, a tenth of the work, to mask positions: no others are read."""

        def restrict_to_masks(
            feed_forward: Callable[[torch.Tensor], torch.Tensor],
        ) -> Callable[[torch.Tensor], torch.Tensor]:
            return lambda states: states.index_put((self._batch.is_mask,), feed_forward(states[self._batch.is_mask]))

        method_names = {"bert": "feed_forward_chunk", "roberta": "feed_forward_chunk", "distilbert": "ff_chunk"}
        name, layers = method_names.get(self._model.config.model_type, ""), self._model.config.num_hidden_layers
        layer_modules = [module for module in self._model.base_model.modules() if hasattr(module, name)]
        if len(layer_modules) == layers > round(self.entity_depth * layers):
            setattr(layer_modules[-1], name, restrict_to_masks(getattr(layer_modules[-1], name)))

    def _build_inputs(self, rows: Sequence[_Row]) -> dict[str, torch.Tensor]:
        shape = len(rows), max(len(row.ids) for row in rows)
        ids, is_mask = np.full(shape, self._tokenizer.pad_token_id or 0), np.zeros(shape, dtype=bool)
        is_token = np.arange(shape[1]) < np.array([len(row.ids) for row in rows])[:, None]
        for index, row in enumerate(rows):
            ids[index, : len(row.ids)], is_mask[index, row.masks] = row.ids, True
        self._batch.is_mask = torch.tensor(is_mask, device=self._device)
        inputs = {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor(is_token).long()}
        if rows[0].attends is not None:
            attends, positions = np.repeat(is_token[:, None], shape[1], axis=1), np.zeros(shape, dtype=np.int64)
            for index, row in enumerate(rows):
                size = len(row.ids)
                attends[index, :size, :size], positions[index, :size] = row.attends, row.positions
            # RoBERTa's family counts positions from after its padding token.
            first_position = getattr(self._model.base_model.embeddings, "padding_idx", -1) + 1
            inputs["position_ids"] = torch.tensor(positions + first_position)
            inputs["attention_mask"] = torch.tensor(~attends[:, None]).to(self._dtype) * torch.finfo(self._dtype).min
        return {name: tensor.to(self._device) for name, tensor in inputs.items()}

    @torch.inference_mode()
    def _encode_batch(self, rows: Sequence[_Row]) -> list[np.ndarray]:
        """Returns, for each row, (spans, 2, width): the entity's state and the mask's."""
        layers = self._model.base_model(**self._build_inputs(rows), output_hidden_states=True).hidden_states
        entity_layer, last_layer = (
            layers[depth].float().cpu().numpy() for depth in (round(self.entity_depth * (len(layers) - 1)), -1)
        )
        results = []
        for index, row in enumerate(rows):
            states = np.zeros((len(row.spans), 2, entity_layer.shape[2]), dtype=np.float32)
            for span_states, span in zip(states, row.spans, strict=True):
                span_states[0] = entity_layer[index, span.start : span.stop].sum(axis=0) / max(len(span), 1)
            states[: len(row.masks), 1] = last_layer[index, row.masks]
            results.append(states.clip(-6e4, 6e4).astype(np.float16))
        return results


def _append_levitated_prompts(
    ids: list[int], spans: list[range], prefix: list[int], suffix: list[int], mask: int
) -> _Row:
    """Returns a row with each span's prompt appended, using the position ids around that span.

    These are the levitated markers of Zhong and Chen (2021). The text attends only to itself, and a prompt does not
    attend to the tokens whose position ids it shares.
    """
    length, size = len(ids), len(prefix) + len(suffix)
    attends = np.zeros((length + size * len(spans),) * 2, dtype=bool)
    attends[:, :length] = True
    positions, masks = list(range(length)), []
    for span in spans:
        prompt_slice = slice(len(positions), len(positions) + size)
        prompt_positions = [*range(span.start - len(prefix), span.start), *range(span.stop, span.stop + len(suffix))]
        attends[prompt_slice, prompt_slice] = True
        attends[prompt_slice, [position for position in prompt_positions if 0 < position < length - 1]] = False
        positions += [max(position, 0) for position in prompt_positions]
        masks.append(prompt_slice.start + mask)
    return _Row(ids + (prefix + suffix) * len(spans), spans, masks, positions, attends)


def _split_into_batches(rows: Sequence[_Row], max_tokens: int) -> list[list[int]]:
    """Returns batches of indices into `rows`, sorted by length to minimise padding."""
    batches: list[list[int]] = []
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index].ids)):
        if not batches or (len(batches[-1]) + 1) * len(rows[index].ids) > max_tokens:
            batches.append([])
        batches[-1].append(index)
    return batches
