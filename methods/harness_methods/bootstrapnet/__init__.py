"""BootstrapNet: a classifier on the graph teaches a recurrent expander, round after round."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le

from harness_datasets.task import Task
from harness_methods.contract import Choice, Expansion, Input, Method, Range, Runtime
from harness_methods.nn.config import NetworkConfig, estimate_decoding_seconds, estimate_layer_seconds


@dataclass(frozen=True)
class BootstrapNetConfig(NetworkConfig):
    dropout: Annotated[float, Ge(0), Le(0.9)] = 0.5
    min_match: Annotated[int, Ge(1)] = 2
    learning_rate: Annotated[float, Ge(0), Le(1)] = 1e-3
    first_teacher_steps: Annotated[int, Ge(0)] = 200
    first_student_steps: Annotated[int, Ge(0)] = 250
    rounds: Annotated[int, Ge(1)] = 10
    round_steps: Annotated[int, Ge(0)] = 50
    """Steps of the teacher and of the student, in each round after the first."""
    regulariser_weight: Annotated[float, Ge(0)] = 0.25
    """The weight of L_seed + L_graph."""
    far_weight: Annotated[float, Ge(0)] = 1.0
    """The weight in L_graph of an entity and a pattern in different components."""
    apart_weight: Annotated[float, Ge(0)] = 0.0
    """The weight in L_graph of two entities in different components."""
    teacher_learns_picks: bool = True
    """False is the released code, in which the picks' labels are lost and only dilute the seed entities' loss."""


def expand(task: Task, config: BootstrapNetConfig, runtime: Runtime) -> Iterable[Expansion]:
    from harness_methods.bootstrapnet.model import BootstrapNet

    return BootstrapNet(task, config, runtime)


def estimate_seconds(task: Task, config: BootstrapNetConfig) -> float:
    encoding_seconds, later_steps = (
        config.layers * estimate_layer_seconds(task, config),
        (config.rounds - 1) * config.round_steps,
    )
    teacher_seconds, student_seconds = (
        1.2 * encoding_seconds,
        0.4 * encoding_seconds + 1.5 * task.iterations * estimate_decoding_seconds(task),
    )
    return (config.first_teacher_steps + later_steps) * teacher_seconds + (
        config.first_student_steps + later_steps
    ) * student_seconds


METHODS = [
    Method(
        name="bootstrapnet",
        summary="Graph attention teacher and GRU student, trained in turns",
        expand=expand,
        config=BootstrapNetConfig(),
        quick={
            "first_teacher_steps": 20,
            "first_student_steps": 15,
            "rounds": 2,
            "round_steps": 4,
            "learning_rate": 5e-3,
        },
        # The student needs most of the steps, and at this rate further rounds only destabilise the teacher.
        standard={"first_teacher_steps": 70, "first_student_steps": 140, "rounds": 1, "learning_rate": 6e-3},
        # On OntoNotes the authors keep a random fifth of the disconnected pairs, which is a fifth of their weight.
        per_dataset={
            "ontonotes": {
                "first_teacher_steps": 1000,
                "first_student_steps": 400,
                "regulariser_weight": 0.5,
                "far_weight": 0.2,
                "apart_weight": 0.2,
            }
        },
        search_space={
            "learning_rate": Range(1e-4, 1e-2, log=True),
            "dropout": Range(0.0, 0.6),
            "regulariser_weight": Range(0.0, 1.0),
            "teacher_learns_picks": Choice((False, True)),
        },
        inputs=(Input.VECTORS,),
        needs_rivals=True,
        uses_gpu=True,
        estimate_seconds=estimate_seconds,
        count_yields=lambda task, config: config.rounds,
        citation="Yan, Han, He and Sun (2020), End-to-End Bootstrapping Neural Network for Entity Set Expansion, AAAI",
        published={"conll": (92.0, 88.3, 80.8), "ontonotes": (60.2, 52.1, 43.1)},
    )
]
