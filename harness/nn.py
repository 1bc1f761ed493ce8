"""The parts from which a variant of BootstrapGAN is built. docs/variants.md describes them. This imports torch."""

from harness_methods.bootstrapgan import BootstrapGanConfig
from harness_methods.bootstrapgan.model import BilinearDecoder, BootstrapGan, Discriminator
from harness_methods.nn.encoder import Encoder
from harness_methods.nn.graph import NodeFeatures
from harness_methods.nn.losses import compute_cross_entropy, compute_discriminator_loss, compute_generator_loss
from harness_methods.nn.selection import PaddedPicks
from harness_methods.nn.training_step import TrainingStep, build_adam

__all__ = [
    "BilinearDecoder",
    "BootstrapGan",
    "BootstrapGanConfig",
    "Discriminator",
    "Encoder",
    "NodeFeatures",
    "PaddedPicks",
    "TrainingStep",
    "build_adam",
    "compute_cross_entropy",
    "compute_discriminator_loss",
    "compute_generator_loss",
]
