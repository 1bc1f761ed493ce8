"""CGExpan: a masked language model names the class, and the name guides both expansion and filtering."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le

from harness_datasets.features.passages import ENGLISH, detect_language
from harness_datasets.task import Task
from harness_methods.cgexpan.expansion import MAX_MARGIN, expand_category
from harness_methods.cgexpan.prober import Prober, encode_mentions
from harness_methods.contract import Expansion, Input, Method, Preparation, Range, Runtime, SkippedError, require_corpus
from harness_methods.language_models import find_encoder
from harness_methods.lexicon import make_ranked_picks


@dataclass(frozen=True)
class CgExpanConfig:
    model: str = "google-bert/bert-base-uncased"
    mentions: Annotated[int, Ge(1)] = 20
    """The maximum number of mentions that are encoded for each entity. The paper encodes all, on a GPU."""
    window: Annotated[int, Ge(1), Le(100)] = 30
    """The number of words on each side of a mention."""
    best_mentions: Annotated[int, Ge(1)] = 5
    """The paper's k: an entity is scored by this number of its mentions, or by all if it has fewer."""
    naming_probes: Annotated[int, Ge(1), Le(100)] = 6
    expansion_probes: Annotated[int, Ge(1), Le(100)] = 3
    """Both are counts for each template and round."""
    fewest_added: Annotated[int, Ge(1)] = 5
    """The minimum number of entities that one round adds, before filtering."""
    min_name_count: Annotated[int, Ge(1)] = 3
    """How many probes must give a name for it to be considered: the paper has 3 on Wiki and 1 on APR."""
    margin: Annotated[int, Ge(0), Le(MAX_MARGIN - 1)] = 2
    """A name is negative if each seed entity ranks it more than this many ranks below the positive one."""


def prepare(task: Task, config: CgExpanConfig) -> Preparation:
    corpus = require_corpus(task)
    if detect_language(task.graph) != ENGLISH:
        raise SkippedError("its probes are English, and this dataset is not")
    encoder = find_encoder(config.model, "cgexpan")
    return Preparation(encoder.digest, lambda: encode_mentions(corpus, encoder, config))


def expand(task: Task, config: CgExpanConfig, runtime: Runtime) -> Iterator[Expansion]:
    prober, picks = Prober(config, runtime), []
    for category in range(len(task.categories)):
        picks += make_ranked_picks(task, category, expand_category(task, category, prober, config, runtime.rng))
        yield tuple(picks)


def estimate_seconds(task: Task, config: CgExpanConfig) -> float:
    growing_rounds = task.iterations * task.picks_per_iteration / config.fewest_added
    stalled_rounds = 2 * (MAX_MARGIN - config.margin)
    return 0.1 * config.naming_probes * len(task.categories) * (growing_rounds + stalled_rounds)


METHODS = [
    Method(
        name="cgexpan",
        summary="A masked language model names the class, and the name guides expansion and filtering",
        expand=expand,
        config=CgExpanConfig(),
        standard={"mentions": 5, "window": 12, "naming_probes": 2, "expansion_probes": 1, "min_name_count": 1},
        quick={
            "model": ENGLISH.name_model,
            "mentions": 5,
            "window": 6,
            "naming_probes": 1,
            "expansion_probes": 1,
            "fewest_added": 50,
            "margin": 8,
            "min_name_count": 1,
        },
        search_space={"margin": Range(0, 5), "min_name_count": Range(1, 6), "best_mentions": Range(1, 10)},
        inputs=(Input.LANGUAGE_MODEL, Input.CORPUS),
        needs_patterns=False,
        uses_gpu=True,
        prepare=prepare,
        estimate_seconds=estimate_seconds,
        count_yields=lambda task, config: len(task.categories),
        citation="Zhang, Shen, Shang and Han (2020), Empower Entity Set Expansion via Language Model Probing, ACL",
    )
]
