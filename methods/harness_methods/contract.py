"""The method contract: the definition that listing, running, tuning and the conformance suite all use."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from harness_datasets.corpus import Corpus
from harness_datasets.support.cache import Arrays
from harness_datasets.task import Features, Task


class Pick(NamedTuple):
    """One entity added to one category. Within a category and iteration, better picks come first."""

    entity: int
    """An index into the graph's entities, or OUTSIDE."""
    category: int
    iteration: int
    """Counted from 1."""
    score: float = 0.0
    """The method's own confidence, higher for better."""


Expansion = Sequence[Pick]

OUTSIDE = -(2**31)
"""The entity of a pick whose name the dataset lacks. It occupies a rank, and is scored as wrong."""
OUTPUT_DIRECTORY_PREFIX = "harness-output-"


class Input(StrEnum):
    """A resource that a method uses in addition to the graph."""

    VECTORS = "word vectors"
    CORPUS = "sentences"
    EXTERNAL = "external data"
    LANGUAGE_MODEL = "language model"


class SkippedError(Exception):
    """The method cannot apply to this task. The message is the reason, with a hint if there is one."""


def _ignore(*texts: str, **values: object) -> None:
    pass


def _make_discarded_directory() -> Path:
    """Return an empty directory that is deleted when the process exits, for a run whose result is not stored."""
    directory = tempfile.mkdtemp(prefix=OUTPUT_DIRECTORY_PREFIX)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


@dataclass(frozen=True)
class Runtime:
    """The resources of one trial, other than its task and config."""

    rng: np.random.Generator
    """The only source of randomness."""
    device: str = "cpu"
    prepared: Arrays = field(default_factory=dict)
    """The arrays that the method's `prepare` computed. Each trial has its own copy."""
    log: Callable[..., None] = _ignore
    """`log(loss=…)` stores values with the trial. Tensors are read at the next yield, to avoid a GPU sync."""
    note: Callable[[str], None] = _ignore
    """Shows the user a message about this trial, such as that it took a slow path, and stores it in the record."""
    may_capture: bool = True
    """Whether to use CUDA graphs. A trial that made a note and then failed on a GPU is retried without them."""
    pause_clock: Callable[[], AbstractContextManager[None]] = nullcontext
    """`with pause_clock():` excludes a worker's one-time work, such as compiling kernels, from the trial's time."""
    output_directory: Path = field(default_factory=_make_discarded_directory)
    """An empty directory for this trial alone. If the trial finishes, its files are stored with the record."""


@dataclass(frozen=True)
class Preparation:
    """Slow work that all repeats share, such as pre-training. The driver runs it once, if a trial needs it."""

    digest: str
    """A hash of the content of every input other than the task and the config."""
    compute: Callable[[], Arrays]
    on_worker: bool = False
    """Whether `compute` runs on a worker, on the trials' device. It must then read none of the driver's files."""


@dataclass(frozen=True, init=False)
class Choice:
    """The values that a search tries, given as `Choice(32, 64)` or as one collection, `Choice([32, 64])`."""

    options: tuple[Any, ...]

    def __init__(self, options: Any, *more_options: Any) -> None:
        is_collection = not more_options and isinstance(options, Collection) and not isinstance(options, str)
        object.__setattr__(self, "options", tuple(options) if is_collection else (options, *more_options))


@dataclass(frozen=True)
class Range:
    """A search interval that includes `low` and `high`. Integer bounds give integer samples."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True, kw_only=True)
class Method[Config]:
    name: str
    summary: str
    expand: Callable[[Task, Config, Runtime], Iterable[Expansion]]
    """Yields the whole expansion so far after each iteration. A later yield may revise earlier picks."""
    config: Config
    """A frozen dataclass of JSON values and tuples, at the paper's budget. `__post_init__` may raise ValueError."""
    quick: Mapping[str, Any] = field(default_factory=dict)
    """The config fields that `--budget quick` changes."""
    standard: Mapping[str, Any] = field(default_factory=dict)
    """The config fields that `--budget standard` changes: about the paper's precision, in much less time."""
    per_dataset: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The config fields that the method's paper sets differently for a named dataset."""
    search_space: Mapping[str, Choice | Range] = field(default_factory=dict)
    inputs: tuple[Input, ...] = ()
    """`task.features` is filled only for a method that lists `Input.VECTORS`, and `task.corpus` for `Input.CORPUS`."""
    inputs_of: Callable[[Config], tuple[Input, ...]] | None = None
    """Returns the inputs that the tables list for one config, where that differs from `inputs`."""
    needs_rivals: bool = False
    """Whether the method needs at least two categories. It is then skipped on one category, and so on queries."""
    needs_patterns: bool = True
    """Whether it is skipped on a dataset that has names only."""
    on_request: bool = False
    """Whether `--all` excludes the method. Required for one that costs money or sends data to another host."""
    deterministic: bool = False
    get_repeat_config: Callable[[Config, int], Config] = lambda config, repeat: config
    """Returns one repeat's config, for a preparation that samples. The default returns `config` itself."""
    uses_gpu: bool = False
    prepare: Callable[[Task, Config], Preparation | None] | None = None
    """Runs on the driver, which has the downloads and models. Must be fast; may raise SkippedError or return None."""
    estimate_seconds: Callable[[Task, Config], float] = lambda task, config: 1.0
    """Returns the approximate seconds on one CPU core, to order trials and to initialise the time estimate."""
    count_yields: Callable[[Task, Config], int] = lambda task, config: task.iterations
    """Returns the number of times that `expand` yields, for progress reporting."""
    citation: str = ""
    published: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)
    """Dataset name to the published P@5, P@10 and P@20, in percent. A derived method does not inherit them."""

    def is_deterministic(self, config: Config) -> bool:
        return self.deterministic and self.get_repeat_config(config, 1) is config

    def __post_init__(self) -> None:
        # A read-only mapping is the parent's, passed on by `replace`, and its figures are not the derived method's.
        if isinstance(self.published, MappingProxyType):
            object.__setattr__(self, "published", {})
        # `replace` would otherwise let a derived method change its parent's mappings.
        for name in ("quick", "standard", "search_space", "published"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))
        per_dataset = {dataset: MappingProxyType(dict(values)) for dataset, values in self.per_dataset.items()}
        object.__setattr__(self, "per_dataset", MappingProxyType(per_dataset))

    def check_applies(self, task: Task) -> None:
        """Raise SkippedError if the task lacks what the method is declared to need."""
        if self.needs_rivals and len(task.categories) < 2:
            raise SkippedError("it learns by telling categories apart, and cannot learn from a single one")
        if self.needs_patterns and not task.graph.patterns:
            raise SkippedError("it reads patterns, and this dataset has names only")


def require_features(task: Task) -> Features:
    """Return `task.features`, or raise SkippedError if it is None."""
    if task.features is None:
        raise SkippedError("it needs word vectors; --features corpus computes some from the graph alone")
    return task.features


def require_corpus(task: Task) -> Corpus:
    """Return `task.corpus`, or raise SkippedError if it is None."""
    if task.corpus is None:
        raise SkippedError("it reads sentences, and this dataset has none; muc4 and the tagged corpora do")
    return task.corpus
