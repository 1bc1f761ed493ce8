"""GenExpan's two uses of a causal language model: beam search over a prefix tree of names, and name similarity."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from harness_datasets.features.model_files import ModelFiles
from harness_datasets.support.errors import InputError

TERMINATOR = ".\n"
SIMILARITY_PROMPT = "{name} is similar to"
MAX_NAME_TOKENS = 20
"""A name that has more tokens, with its terminator, is never generated."""
MAX_NAME_CHARACTERS = 200
"""A name in a prompt is truncated to this length."""
LENGTH_EXPONENT = 0.6
BATCH_SIZE = 128


@dataclass(slots=True)
class TrieNode:
    children: dict[int, TrieNode] = field(default_factory=dict)
    entities: list[int] = field(default_factory=list)
    """The entities whose tokens end here. The terminator makes such a node a leaf."""
    name_count: int = 0
    """The number of names in the subtree."""


class Beam(NamedTuple):
    node: TrieNode
    tokens: tuple[int, ...]
    log_probability: float
    row: int
    """The index of its parent in the model's previous batch."""

    @property
    def score(self) -> float:
        return float(self.log_probability / ((5 + len(self.tokens)) / 6) ** LENGTH_EXPONENT)


def build_trie(token_sequences: Sequence[Sequence[int]]) -> TrieNode:
    """Return the root of the prefix tree of `token_sequences`, whose indices are the entities."""
    root = TrieNode()
    for entity, tokens in enumerate(token_sequences):
        node = root
        for token in tokens:
            node = node.children.setdefault(token, TrieNode())
            node.name_count += 1
        node.entities.append(entity)
    return root


class EntityGenerator:
    """A causal language model with the names that it may generate."""

    def __init__(self, model: Any, tokenizer: Any, names: Sequence[str]) -> None:
        self._model, self._tokenizer = model, tokenizer
        self.names = [" ".join(name.split())[:MAX_NAME_CHARACTERS] for name in names]
        [terminated_word] = self._tokenize_continuations([f"x{TERMINATOR}"])
        if not tokenizer.decode(terminated_word).endswith("\n"):
            raise InputError(
                f"The tokenizer in {tokenizer.name_or_path} has no line break, so it cannot end a list. "
                "Name a causal language model such as GPT-2 or LLaMA."
            )
        self._root = build_trie(self._tokenize_continuations([name + TERMINATOR for name in self.names]))

    def _tokenize_continuations(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the tokens of each of `texts` after a word and a space, which some tokenizers attach to the text."""
        word, *rows = self._tokenizer(["and", *(f"and {text}" for text in texts)], add_special_tokens=False).input_ids
        return [row[len(word) :] for row in rows]

    def _to_tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self._model.device)

    @torch.inference_mode()
    def generate(self, prompt: str, beam_width: int) -> list[int]:
        """Return the entities that a beam search finds after `prompt`, best first.

        Probabilities are renormalised over the children of each node. So once a prefix identifies one name, each
        further token has probability 1, and the model is not run for it.
        """
        prompt_tokens = self._tokenizer(prompt).input_ids
        beams, cache = [Beam(self._root, (), 0.0, 0)], None
        for _ in range(MAX_NAME_TOKENS):
            candidates = [beam for beam in beams if not beam.node.children]
            branching = [beam for beam in beams if beam.node.children and beam.node.name_count != 1]
            candidates += [
                Beam(child, (*beam.tokens, token), beam.log_probability, 0)
                for beam in beams
                if beam.node.name_count == 1
                for token, child in beam.node.children.items()
            ]
            if branching:
                logits, cache = self._predict_next_tokens(prompt_tokens, branching, cache)
                for row, beam in enumerate(branching):
                    candidates += self._extend_beam(beam, row, logits[row], beam_width)
            beams = sorted(candidates, key=lambda beam: -beam.score)[:beam_width]
        return [entity for beam in beams for entity in beam.node.entities]

    def _predict_next_tokens(self, prompt_tokens: list[int], beams: list[Beam], cache: Any) -> tuple[torch.Tensor, Any]:
        """Return the (beams, vocabulary) logits, and the key-value cache, which is None for a model without one."""
        if cache is None:
            inputs = [[*prompt_tokens, *beam.tokens] for beam in beams]
        else:
            cache.reorder_cache(self._to_tensor([beam.row for beam in beams]))
            inputs = [[beam.tokens[-1]] for beam in beams]
        output = self._model(self._to_tensor(inputs), cache=cache, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1].float().cpu(), getattr(output, "cache", None)

    @staticmethod
    def _extend_beam(beam: Beam, row: int, logits: torch.Tensor, count: int) -> list[Beam]:
        """Return the `count` most probable extensions of `beam` by one token."""
        tokens = list(beam.node.children)
        top = logits[tokens].log_softmax(dim=0).topk(min(count, len(tokens)))
        return [
            Beam(beam.node.children[tokens[index]], (*beam.tokens, tokens[index]), beam.log_probability + value, row)
            for value, index in zip(top.values.tolist(), top.indices.tolist(), strict=True)
        ]

    @torch.inference_mode()
    def compute_similarities(self, entities: Sequence[int], seed_entities: Sequence[int]) -> np.ndarray:
        """Return (entities,): the sum over `seed_entities` of their geometric mean token probability.

        A seed entity's tokens follow the prompt "ENTITY is similar to".
        """
        prompts = [self._tokenizer(SIMILARITY_PROMPT.format(name=self.names[entity])).input_ids for entity in entities]
        indices_by_length = defaultdict(list)  # Batches of equal length need no padding.
        for index, prompt in enumerate(prompts):
            indices_by_length[len(prompt)].append(index)
        batches = [list(batch) for group in indices_by_length.values() for batch in batched(group, BATCH_SIZE)]
        totals = np.zeros(len(entities))
        for target in self._tokenize_continuations([self.names[entity] for entity in seed_entities]):
            for batch in batches:
                inputs = self._to_tensor([prompts[index] + target[:-1] for index in batch])
                logits = self._model(inputs, use_cache=False, logits_to_keep=len(target)).logits[:, -len(target) :]
                log_probabilities = logits.float().log_softmax(dim=-1)[:, range(len(target)), target]
                totals[batch] += log_probabilities.mean(dim=1).exp().cpu().numpy()
        if np.isnan(totals).any():
            raise FloatingPointError("the language model's logits are NaN")
        return totals


@lru_cache(maxsize=1)
def load_generator(files: ModelFiles, device: str, names: tuple[str, ...]) -> EntityGenerator:
    """Return the model in `files` on `device`. It is cached, so that a worker loads it once for all of its queries."""
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    options = {"local_files_only": True, "trust_remote_code": False}
    try:
        tokenizer = AutoTokenizer.from_pretrained(files.directory, split_special_tokens=True, **options)
        # Safetensors only: other weights are pickles. A GPU keeps the checkpoint's precision, which halves the memory.
        model, loading_info = AutoModelForCausalLM.from_pretrained(
            files.directory,
            use_safetensors=True,
            dtype=torch.float32 if device == "cpu" else "auto",
            output_loading_info=True,
            **options,
        )
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"Cannot load {files.directory} as a causal language model: {str(error)[:200]}") from None
    # transformers initialises missing parameters at random, and loads a masked model as if it were causal.
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise InputError(f"{files.directory} is no complete causal language model: it lacks {missing_keys[0]}.")
    if tokenizer.mask_token and not getattr(model.config, "is_decoder", True):
        raise InputError(f"{files.directory} is a masked language model. Name a causal one, such as GPT-2 or LLaMA.")
    return EntityGenerator(model.to(device).eval(), tokenizer, names)
