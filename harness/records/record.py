"""The stored types: a trial's outcome and a command's request. docs/records.md documents the format."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

from harness_datasets.support.hashes import compute_digest

FORMAT_VERSION = 3
IMPORTED = "imported"
"""The value of `TrialSpec.budget` for imported picks."""


class Status(StrEnum):
    DONE = "done"
    SKIPPED = "skipped"
    UNAVAILABLE = "unavailable"
    ERROR = "error"
    INVALID = "invalid-picks"
    DIVERGED = "diverged"
    TIMEOUT = "timeout"
    ACTOR_DIED = "actor-died"
    NODE_LOST = "node-lost"
    HOST_MEMORY = "out-of-host-memory"
    GPU_MEMORY = "out-of-gpu-memory"


NOT_ATTEMPTED = (Status.SKIPPED, Status.UNAVAILABLE)


@dataclass(frozen=True, kw_only=True)
class TrialSpec:
    """All parameters of a trial except its repeat. Records are pooled only if their `identity` is equal."""

    method: str
    dataset: str
    budget: str
    features: str | None
    """None for a method that takes no vectors."""
    seed_entities: str
    """`fixed`, `random`, the name of a file, `a mapping`, or `queries`."""
    iterations: int
    picks_per_iteration: int
    config: dict[str, Any]
    overrides: dict[str, Any] = field(default_factory=dict)
    """The config fields that the user changed."""
    tuned_on: list[str] = field(default_factory=list)
    """Fingerprints of the gold labels on whose development part a search selected this config."""
    hashes: dict[str, str] = field(default_factory=dict)
    """Content hashes: graph, gold, seed_entities, code, and where they apply features, corpus, prepared and picks."""
    inputs: list[str] = field(default_factory=list)
    deterministic: bool = False
    caveat: str = ""
    published: list[float] | None = None
    seed_count: int | None = None
    """Seed entities per category, or None if the whole list is used."""
    sources: dict[str, str] = field(default_factory=dict)
    """The origin of the dataset, seed_entities and features: a built-in name, or from `make_source_id`."""
    other_budgets: list[str] = field(default_factory=list)
    """Other budgets that resolve to the same config."""
    own_features: bool = True
    """Whether the features are those that the method gets on this dataset by default."""
    feature_models: list[str] = field(default_factory=list)
    """The language models that the features came from. Empty for word vectors."""
    saw_labels: bool = False
    """Whether a search selected the config on this dataset's labels."""
    queries: str = ""
    """A description of the queries (their count or their source), or "" for a trial without queries."""

    @property
    def is_drawn(self) -> bool:
        return self.seed_entities == "random"

    @cached_property
    def table_key(self) -> tuple[Any, ...]:
        """The key that all rows of one table share. It uses content hashes, so it does not depend on paths."""
        content_hashes = tuple(map(self.hashes.get, ("graph", "gold", "seed_entities")))
        data_key = (
            content_hashes if all(content_hashes) else (self.sources.get("dataset"), self.sources.get("seed_entities"))
        )
        return data_key, self.is_drawn, self.iterations, self.picks_per_iteration

    @cached_property
    def identity(self) -> str:
        """A hash of the method's name and of everything that can change the picks."""
        method_key = self.method, self.budget, self.config, self.tuned_on, self.deterministic
        return compute_digest([self.table_key, method_key, self.hashes])


@dataclass(frozen=True, kw_only=True)
class Record:
    key: str
    """A hash of the setting's identity, the seed entities and the random seed."""
    setting: TrialSpec
    repeat: int
    random_seed: int
    status: Status
    message: str = ""
    """Why the trial was skipped or how it failed."""
    attempt: int = 1
    seed_entities: dict[str, list[str]] = field(default_factory=dict)
    tally: dict[str, Any] = field(default_factory=dict)
    """Counts of picks and correct picks, from `scoring`, so that a table needs no picks file."""
    seconds: float = 0.0
    preparation_seconds: float = 0.0
    """The duration of the preparation that the trial shares with others, measured when it ran."""
    finished_at: str = ""
    """ISO 8601, UTC."""
    environment: dict[str, Any] = field(default_factory=dict)
    """Versions and hardware of the process that ran the trial."""
    notes: list[str] = field(default_factory=list)
    """The method's messages to the user, from `runtime.note`."""
    opened: dict[str, str] = field(default_factory=dict)
    """The files that a user's method read during the trial: a content hash by path hash."""
    command: str = ""
    commit: str = ""
    """The commit of the git repository that holds the plugin."""
    source: str = ""
    """For a user's method, `HASH/PLUGIN_FILE` below `sources/`. The file is empty if there is no plugin."""
    output_bytes: int = 0
    """The total size of the files that the trial left in `runtime.output_directory`."""


@dataclass(frozen=True)
class RequestedRow:
    setting: TrialSpec
    sweep: dict[str, Any] = field(default_factory=dict)
    """The value of each swept key for this row."""
    trial_count: int = 1
    """The number of requested trials. Format 2 does not store it, and requested at least one."""


DefaultConfigs = dict[str, dict[str, dict[str, Any]]]
"""A method's default configs: by budget, then by dataset name, with "" for all other datasets."""


def get_default_config(default_configs: DefaultConfigs, setting: TrialSpec) -> dict[str, Any] | None:
    by_dataset = default_configs.get(setting.budget, {})
    return by_dataset.get(setting.dataset.partition(":")[0], by_dataset.get(""))


@dataclass(frozen=True)
class SearchSummary:
    """The cost and the result of a hyperparameter search."""

    journal: str
    """The name of its journal file, which identifies the search."""
    method: str
    datasets: list[str]
    config_count: int
    """The configs that were tried, including the default and those that were stopped early."""
    seconds: float
    """The sum of the times of its trials."""
    best_values: dict[str, Any]
    """Empty if the default config won."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The rows that one command requested. A request makes a row current, even if its trials were already stored."""

    asked_at: str
    rows: list[RequestedRow]
    usual_configs: dict[str, DefaultConfigs] = field(default_factory=dict)
    """The default configs, by method name."""
    related_code: dict[str, str] = field(default_factory=dict)
    """The code hash of each loaded method that shares an ablation with a requested one but was not requested."""
    searches: list[SearchSummary] = field(default_factory=list)
    """The known searches of the requested methods."""


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def compute_trial_key(setting: TrialSpec, seed_entities: dict[str, list[str]], prepared: str, random_seed: int) -> str:
    return compute_digest([setting.identity, list(seed_entities.items()), prepared, random_seed])
