"""What a method needs to train a masked language model's last layer: that layer's inputs and parameters."""

from collections.abc import Sequence

import torch

from harness_datasets.features.language_model import MASK, Passage, Prompt
from harness_datasets.features.masked_lm import BATCH_TOKENS, MaskedLm, _split_into_batches


class TokenStateLm(MaskedLm):
    @torch.no_grad()
    def encode_tokens(self, passages: Sequence[Passage]) -> list[torch.Tensor]:
        """Returns, for each masked span, the (tokens, width) input of the last layer, rotated to start at the mask."""
        rows, states = list(self._build_rows(passages, Prompt(MASK))), {}
        for batch in _split_into_batches(rows, BATCH_TOKENS[self._device]):
            inputs = self._build_inputs([rows[index] for index in batch])
            layer = self._model.base_model(**inputs, output_hidden_states=True).hidden_states[-2]
            for index, padded in zip(batch, layer.float().clamp(-6e4, 6e4).half(), strict=True):
                states[index] = padded[: len(rows[index].ids)].roll(-rows[index].masks[0], dims=0)
        return [states[index] for index in range(len(rows))]

    @property
    def head_count(self) -> int:
        """The number of attention heads in a layer."""
        return int(self._model.config.num_attention_heads)

    def get_last_layer_parameters(self) -> list[torch.Tensor]:
        """Returns the last layer's parameters in order of definition, or none if the layers are not in a list."""
        lists = (module for module in self._model.base_model.modules() if isinstance(module, torch.nn.ModuleList))
        return list(layers[-1].parameters()) if (layers := next(lists, None)) else []
