"""The input and output types of a suggester."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from harness.expansion.corpus.tokenizer import LoadedCorpus
from harness.expansion.rows import LexiconRow
from harness_datasets.graph import Graph

SCORE_DIGITS = 4


class Review(NamedTuple):
    """The user's review marks, grouped by their effect."""

    members: dict[str, list[str]]
    """Each category's seed entities and accepted rows, restricted to those in the corpus."""
    rejected: dict[str, list[str]]
    junk: list[str]
    """Terms that belong to no category."""
    withheld: list[str]
    """Unlabelled terms that must not be suggested."""

    @property
    def all_members(self) -> list[str]:
        return [name for names in self.members.values() for name in names]


class SuggestionInput(NamedTuple):
    corpus: LoadedCorpus
    review: Review
    allowed_candidates: Sequence[str]
    """From `--candidates` or a tagged corpus. Empty if any span may be a candidate."""
    log: Callable[[str], None]


class Suggestions(NamedTuple):
    rows: list[LexiconRow]
    method: str
    overrides: Mapping[str, Any]
    graph: Graph
    """The graph in which each row's patterns are looked up."""
    explain: Callable[[str], list[str]]
    """Returns why an unmarked term of the corpus was or was not suggested."""
    exhausted: Sequence[str] = ()

    @property
    def label(self) -> str:
        return format_method_label(self.method, self.overrides)


def format_method_label(method: str, overrides: Mapping[str, Any]) -> str:
    """Return the method's name followed by its config `overrides`, if any."""
    assignments = ", ".join(f"{key}={value}" for key, value in overrides.items())
    return f"{method} ({assignments})" if assignments else method


def make_suggestion_row(category: str, name: str, score: float, iteration: int) -> LexiconRow:
    return LexiconRow(category, name, score=float(f"{score:.{SCORE_DIGITS}g}"), iteration=int(iteration))
