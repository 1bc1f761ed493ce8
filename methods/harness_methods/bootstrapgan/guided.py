"""BootstrapGAN guided by ridge self-training. It overrides only what `harness.nn` offers to any variant."""

from dataclasses import replace

import torch
from torch import Tensor

from harness_methods import probe
from harness_methods.bootstrapgan import GuidedConfig
from harness_methods.bootstrapgan.model import BootstrapGan
from harness_methods.contract import require_features
from harness_methods.nn.losses import compute_generator_loss
from harness_methods.nn.selection import PaddedPicks
from harness_methods.nn.training_step import TrainingStep, build_adam

GUIDE_CONFIG = probe.ProbeConfig(vectors="glove", exclusive=True)
"""The guide reads the trial's own features, whatever `vectors` names."""


class GuidedBootstrapGan(BootstrapGan[GuidedConfig]):
    """The guide's picks replace the generator's own as real examples, and the generator also imitates them."""

    def pretrain(self) -> None:
        """Fit the whole generator to the guide's expansion."""
        config, generator = self.config, [self.encoder, self.decoder]
        self._guide_steps = self._run_guide()
        self._guide_picks = PaddedPicks.stack(self._guide_steps)
        super().pretrain()

        def compute_loss() -> Tensor:
            return self._compute_imitation_loss(self.encoder(self.tensors.graph).entities)

        step = TrainingStep(
            self.tensors.context, build_adam(generator, 0.0, config.weight_decay), compute_loss, generator
        )
        step.run("imitation_loss", [config.imitation_rate] * config.imitation_steps)

    def get_labelled_examples(self) -> PaddedPicks:
        return PaddedPicks.join([self.tensors.seed_entities, *self._guide_steps[: self.config.labelled_iterations]])

    def get_real_examples(self, members: PaddedPicks) -> PaddedPicks:
        return PaddedPicks.join([self.tensors.seed_entities, *self._guide_steps[: self.round_number - 1]])

    def compute_generator_loss(self, embeddings: Tensor) -> Tensor:
        """Return the guide's negative log-score, at `imitation_weight`, plus L_G, at `adversarial_weight`."""
        loss = self.config.imitation_weight * self._compute_imitation_loss(embeddings)
        if self.config.adversarial_weight:
            loss = loss + self.config.adversarial_weight * super().compute_generator_loss(embeddings)
        return loss

    def _compute_imitation_loss(self, embeddings: Tensor) -> Tensor:
        scores = self.decoder.compute_forced_log_scores(embeddings, self.tensors.seed_entities, self._guide_picks)
        return compute_generator_loss(scores, self._guide_picks, torch.ones_like(scores))

    def _run_guide(self) -> list[PaddedPicks]:
        """Return the guide's (categories, slots) picks in each iteration."""
        task = self.task
        prepared = probe.build_feature_arrays(task.graph, require_features(task).entities, GUIDE_CONFIG)
        *_, picks = probe.expand(task, GUIDE_CONFIG, replace(self.runtime, prepared=prepared))
        steps: list[list[list[int]]] = [[[] for _ in task.categories] for _ in range(task.iterations)]
        for pick in picks:
            steps[pick.iteration - 1][pick.category].append(pick.entity)
        return [PaddedPicks.from_lists(step, self.runtime.device) for step in steps]
