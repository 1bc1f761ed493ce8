"""BootstrapGAN: an expanding generator, trained against a sequence of discriminators that mark each step's boundary."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, cast

from annotated_types import Ge, Le

from harness_datasets.support.cache import Arrays
from harness_datasets.task import Task
from harness_methods.contract import Choice, Expansion, Input, Method, Preparation, Range, Runtime
from harness_methods.nn.config import (
    QUICK_PRETRAINING,
    STANDARD_PAIRS,
    SUBSTITUTE_CORPORA,
    ExternalCorpus,
    PretrainedConfig,
    estimate_contrastive_seconds,
    estimate_decoding_seconds,
    estimate_layer_seconds,
    get_inputs,
    prepare_encoder,
)


@dataclass(frozen=True)
class BootstrapGanConfig(PretrainedConfig):
    encoder_steps: Annotated[int, Ge(0)] = 100
    """Pre-training steps of the encoder, on the seed entities."""
    encoder_rate: Annotated[float, Ge(0), Le(1)] = 5e-4
    decoder_steps: Annotated[int, Ge(0)] = 100
    """Pre-training steps of the decoder, on the labels of the encoder's classifier."""
    decoder_rate: Annotated[float, Ge(0), Le(1)] = 1e-4
    warm_up_steps: Annotated[int, Ge(0)] = 50
    """Extra discriminator steps before the first round."""
    rounds: Annotated[int, Ge(1)] = 20
    """Adversarial iterations. Round k trains on the first k steps of the expansion."""
    epochs: Annotated[int, Ge(1)] = 10
    """Epochs per round."""
    steps_per_epoch: Annotated[int, Ge(1)] = 20
    """Discriminator steps per epoch, followed by as many generator steps."""
    generator_rate: Annotated[float, Ge(0), Le(1)] = 1e-4
    generator_rate_decay: Annotated[float, Ge(0), Le(1)] = 0.9
    """The factor applied to `generator_rate` after each round."""
    discriminator_rate: Annotated[float, Ge(0), Le(1)] = 1e-4
    refine: bool = True
    """Count the earlier steps' picks as real. Otherwise only seed entities are."""
    global_refine: bool = True
    """Reward each step's picks by the discriminator of that step's round. Otherwise the current one rewards all."""


@dataclass(frozen=True)
class GuidedConfig(BootstrapGanConfig):
    labelled_iterations: Annotated[int, Ge(0)] = 10
    """The encoder's `encoder_steps` use the guide's picks of this many iterations as labels."""
    imitation_steps: Annotated[int, Ge(0)] = 60
    """Pre-training steps of the encoder and the decoder together, on the guide's expansion."""
    imitation_rate: Annotated[float, Ge(0), Le(1)] = 1e-2
    imitation_weight: Annotated[float, Ge(0)] = 1.0
    """The weight in the generator's loss of the log-scores of the guide's picks."""
    adversarial_weight: Annotated[float, Ge(0)] = 1.0
    """The weight of BootstrapGAN's own generator loss. At 0 the discriminator has no effect."""


def expand(task: Task, config: BootstrapGanConfig, runtime: Runtime) -> Iterable[Expansion]:
    from harness_methods.bootstrapgan.model import BootstrapGan

    return BootstrapGan(task, config, runtime)


def expand_guided(task: Task, config: GuidedConfig, runtime: Runtime) -> Iterable[Expansion]:
    from harness_methods.bootstrapgan.guided import GuidedBootstrapGan

    return GuidedBootstrapGan(task, config, runtime)


def prepare(task: Task, config: BootstrapGanConfig) -> Preparation | None:
    def train(corpora: list[ExternalCorpus]) -> Arrays:
        from harness_methods.nn.encoder import Encoder
        from harness_methods.nn.graph import EdgeList
        from harness_methods.nn.pretraining import pretrain

        return pretrain(corpora, config, Encoder, EdgeList.from_graph, use_schedule=False)

    return prepare_encoder(task, config, train)


def count_yields(task: Task, config: BootstrapGanConfig) -> int:
    return min(config.rounds, task.iterations)


def estimate_seconds(task: Task, config: BootstrapGanConfig) -> float:
    layer_seconds, decoding_seconds, round_count = (
        estimate_layer_seconds(task, config),
        estimate_decoding_seconds(task),
        count_yields(task, config),
    )
    step_pair_seconds = (config.layers + 0.8) * layer_seconds + round_count / 2 * decoding_seconds
    return (
        config.encoder_steps * ((config.layers + 0.5) * layer_seconds + estimate_contrastive_seconds(task, config))
        + config.decoder_steps * task.iterations * decoding_seconds
        + config.warm_up_steps * layer_seconds
        + round_count * config.epochs * (config.steps_per_epoch + 1) * step_pair_seconds
    )


QUICK = {
    "contrastive_pairs": QUICK_PRETRAINING["contrastive_pairs"],
    "warm_up_steps": 15,
    "discriminator_rate": 1e-3,
    "rounds": 4,
    "epochs": 1,
    "steps_per_epoch": 8,
    "generator_rate": 1e-3,
}
QUICK_PRETRAINED = {**QUICK, "encoder_steps": 15, "encoder_rate": 3e-3, "decoder_steps": 10, "decoder_rate": 1e-3}
STANDARD = {
    "contrastive_pairs": STANDARD_PAIRS,
    "warm_up_steps": 25,
    "discriminator_rate": 1e-3,
    "epochs": 1,
    "steps_per_epoch": 10,
    "generator_rate": 1e-3,
}
STANDARD_PRETRAINED = {**STANDARD, "encoder_steps": 25, "encoder_rate": 2e-3, "decoder_steps": 25, "decoder_rate": 4e-4}
NO_PRETRAINING = BootstrapGanConfig(encoder_steps=0, decoder_steps=0)

BOOTSTRAPGAN = Method(
    name="bootstrapgan",
    summary="Graph attention encoder and GRU decoder, trained against a growing sequence of discriminators",
    expand=expand,
    config=BootstrapGanConfig(),
    quick=QUICK_PRETRAINED,
    standard=STANDARD_PRETRAINED,
    per_dataset={"conll": {"min_match": 2}},
    search_space={
        "generator_rate": Range(1e-5, 3e-3, log=True),
        "discriminator_rate": Range(1e-5, 3e-3, log=True),
        "dropout": Range(0.0, 0.5),
        "weight_decay": Range(1e-5, 1e-2, log=True),
        "layers": Choice((1, 2, 3)),
        "min_match": Choice((1, 2)),
    },
    inputs=(Input.VECTORS,),
    inputs_of=get_inputs,
    needs_rivals=True,
    uses_gpu=True,
    prepare=prepare,
    estimate_seconds=estimate_seconds,
    count_yields=count_yields,
    citation="Yan, Han and Sun (2021), Progressive Adversarial Learning for Bootstrapping: A Case Study on Entity Set "
    "Expansion, EMNLP",
    published={"conll": (98.7, 94.8, 86.4), "ontonotes": (63.0, 57.1, 48.9)},
)

# It has no paper, so the `paper` budget is the standard one. docs/neural-methods.md says how it was chosen.
GUIDED = replace(
    cast("Method[GuidedConfig]", BOOTSTRAPGAN),
    name="bootstrapgan-guided",
    summary="BootstrapGAN that imitates ridge self-training, and takes its picks as the real examples",
    expand=expand_guided,
    config=GuidedConfig(
        dropout=0.0,
        weight_decay=0.0,
        min_match=0,
        encoder_steps=0,
        decoder_steps=0,
        warm_up_steps=25,
        epochs=1,
        steps_per_epoch=5,
        generator_rate=6e-3,
        discriminator_rate=2e-3,
    ),
    quick={"imitation_steps": 20, "warm_up_steps": 10, "rounds": 4},
    standard={},
    per_dataset={},
    search_space={
        **BOOTSTRAPGAN.search_space,
        "generator_rate": Range(1e-3, 2e-2, log=True),
        "min_match": Choice((0, 1)),
        "adversarial_weight": Range(0.1, 10.0, log=True),
    },
    citation="This project's own variant: see docs/neural-methods.md",
)

METHODS = [
    BOOTSTRAPGAN,
    GUIDED,
    replace(
        BOOTSTRAPGAN,
        name="bootstrapgan-no-pretrain",
        summary="BootstrapGAN from random weights",
        config=NO_PRETRAINING,
        quick=QUICK,
        standard=STANDARD,
        published={"conll": (98.0, 94.5, 87.1), "ontonotes": (54.8, 49.1, 44.0)},
    ),
    replace(
        BOOTSTRAPGAN,
        name="bootstrapgan-no-refine",
        summary="BootstrapGAN whose discriminators count only the seed entities as real",
        config=BootstrapGanConfig(refine=False),
        published={"conll": (93.1, 83.0, 73.1), "ontonotes": (56.4, 50.7, 43.2)},
    ),
    replace(
        BOOTSTRAPGAN,
        name="bootstrapgan-no-global-refine",
        summary="BootstrapGAN with one discriminator for every step",
        config=BootstrapGanConfig(global_refine=False),
        published={"conll": (95.2, 92.6, 87.0), "ontonotes": (63.0, 56.4, 48.5)},
    ),
    replace(
        BOOTSTRAPGAN,
        name="bootstrapgan-ext",
        summary="BootstrapGAN with its encoder pre-trained on other corpora (a substitute for the authors')",
        config=replace(NO_PRETRAINING, external=SUBSTITUTE_CORPORA),
        quick={**QUICK, **QUICK_PRETRAINING},
        standard=STANDARD,
        per_dataset={"conll": {"min_match": 2}, "ontonotes": {"contrastive_weight": 0.01}},
        inputs=(Input.VECTORS, Input.EXTERNAL),
        published={"conll": (98.0, 96.4, 91.8), "ontonotes": (68.5, 60.3, 50.7)},
    ),
]
