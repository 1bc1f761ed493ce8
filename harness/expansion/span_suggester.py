"""The default suggester: every plausible span is a candidate, and a `SpanRanker` ranks them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import numpy as np
from annotated_types import Ge, Interval

from harness.expansion.corpus.graph_builder import build_corpus_graph, build_named_mentions, select_frequent_candidates
from harness.expansion.corpus.phrases import extract_phrases, select_informative_sentences
from harness.expansion.corpus.spans import Spans, enumerate_spans, explain_excluded_span
from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus, group_mentions_by_name
from harness.expansion.corpus.vectors import compute_model_vectors, compute_static_vectors, create_encoder
from harness.expansion.corpus.vocabulary import hash_names
from harness.expansion.options import ExpandOptions
from harness.expansion.span_ranker import SpanRanker, TrainingLabels
from harness.expansion.suggester import Review, SuggestionInput, Suggestions, format_method_label, make_suggestion_row
from harness.expansion.weights import load_weights
from harness.registry.configs import convert_value
from harness_datasets.features.token_encoder import TokenEncoder
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.graph import Graph
from harness_datasets.support.cache import get_or_compute_arrays
from harness_datasets.support.downloads import fetch_glove
from harness_datasets.support.errors import InputError, UnavailableError, resolve_name
from harness_datasets.support.hashes import compute_digest

NAME = "spans"
SENTENCES_PER_MEMBER = 5
PATTERN_TOKENS = 100_000


@dataclass(frozen=True)
class Config:
    model: str = ""
    vectors: str = ""
    """`glove`, `corpus` or a file, instead of a language model."""
    fast: bool = True
    min_confidence: Annotated[float, Interval(ge=0, le=1)] = 0.1
    max_tokens: Annotated[int, Ge(1000)] = 200_000


class SpanSuggester:
    def __init__(self, options: ExpandOptions) -> None:
        self._options, names = options, [field.name for field in fields(Config)]
        self._overrides = {
            resolve_name(key.removeprefix(f"{NAME}."), names, f"setting of {NAME}"): value
            for key, value in options.overrides.items()
        }
        field_types = get_type_hints(Config, include_extras=True)
        self._config = Config(
            **{key: convert_value(value, field_types[key], key) for key, value in self._overrides.items()}
        )
        if self._config.model and self._config.vectors:
            raise InputError(
                f"Set model or vectors, not both; got model={self._config.model!r}, vectors={self._config.vectors!r}."
            )

    def suggest(self, inputs: SuggestionInput) -> Suggestions:
        options, config, review = self._options, self._config, inputs.review
        sample = _CorpusSample(inputs, config.max_tokens)
        if not options.iterations and not options.explain:
            return Suggestions([], NAME, self._overrides, sample.build_graph([]), lambda term: [])
        vectors, overrides = self._load_vectors(sample, inputs)
        weights = load_weights()["plain" if overrides.get("vectors") else "model"]
        ranker = SpanRanker(sample.text, sample.find_spans(), vectors, weights, bool(inputs.allowed_candidates))
        exclusion_reasons = self._get_exclusion_reasons(ranker, sample, inputs)
        labels = build_training_labels(ranker, review)
        labels = labels._replace(excluded=labels.excluded | (exclusion_reasons != ""))
        category_features = ranker.compute_features(labels, np.random.default_rng(options.random_seed))
        probabilities = [item.predict_probabilities(weights["ranking"]) for item in category_features]
        ranked = [
            (item.order[: len(values)], values) for item, values in zip(category_features, probabilities, strict=True)
        ]
        quota = options.iterations * options.picks_per_iteration
        chosen, suppressed_by = ranker.select_suggestions(ranked, quota, config.min_confidence)
        listed_spellings = dict(
            zip(hash_names(inputs.allowed_candidates)[0].tolist()[::-1], inputs.allowed_candidates[::-1], strict=True)
        )

        def get_name(candidate: int) -> str:
            return listed_spellings.get(int(ranker.keys[candidate])) or sample.text.get_common_spelling(
                *ranker.get_spans(candidate)
            )

        rows = [
            make_suggestion_row(category, get_name(candidate), probability, position // options.picks_per_iteration + 1)
            for category, values in zip(review.members, chosen, strict=True)
            for position, (candidate, probability) in enumerate(values)
        ]

        def describe_rank(candidate: int, category: int) -> str:
            (shortlist, shortlist_probabilities), order = ranked[category], category_features[category].order
            picks = [pick for pick, _ in chosen[category]]
            if candidate not in order:
                return "you rejected it"
            if candidate not in shortlist:
                return f"rank {order.tolist().index(candidate) + 1:,} of {len(order):,}"
            probability = shortlist_probabilities[shortlist == candidate][0]
            rank = (shortlist_probabilities > probability).sum() + 1
            description = f"rank {rank:,} of {len(order):,}, with confidence {probability:.2f}"
            if candidate in picks:
                return f"{description}; it is suggestion {picks.index(candidate) + 1}"
            if probability < config.min_confidence:
                return f"{description}, which is below min_confidence"
            if any(candidate == pick for selected in chosen for pick, _ in selected):
                return f"{description}; it is suggested for a likelier category"
            if candidate in suppressed_by:
                return f"{description}; it overlaps {get_name(suppressed_by[candidate])!r}, which is likelier"
            return f"{description}; a round has {quota} suggestions"

        def explain(term: str) -> list[str]:
            indices = _find_candidate_indices(ranker, [term]).tolist()
            if reason := exclusion_reasons[indices[0]] if indices else sample.explain_exclusion(term):
                return [f"It is no candidate: {reason}."]
            return [
                "It is a candidate.",
                *(f"{name}: {describe_rank(indices[0], index)}." for index, name in enumerate(review.members)),
            ]

        exhausted = [category for category, values in zip(review.members, chosen, strict=True) if len(values) < quota]
        return Suggestions(rows, NAME, overrides, sample.build_graph([row.entity for row in rows]), explain, exhausted)

    def _load_vectors(self, sample: "_CorpusSample", inputs: SuggestionInput) -> tuple[np.ndarray, Mapping[str, Any]]:
        """Return the token vectors of the configured or first available source, and the overrides that select it."""
        config, language = self._config, sample.text.language
        if config.model or config.vectors:
            sources = [config.vectors]  # "" selects the language model.
        else:
            sources = ["", "glove", "corpus"] if language == "en" else ["", "corpus"]

        def load_source(source: str) -> tuple[np.ndarray, Mapping[str, Any]]:
            if not source:
                return sample.encode(create_encoder(language, config.model, config.fast)), self._overrides
            file = None
            if source != "corpus":
                file = fetch_glove() if source == "glove" else Path(source).expanduser()
            if file and not file.is_file():
                raise InputError(
                    f"vectors must be glove, corpus or a file of word vectors, and there is no file {file}."
                )
            return compute_static_vectors(sample.text, file), self._overrides | {"vectors": source}

        for source in sources[:-1]:
            try:
                return load_source(source)
            except UnavailableError as error:
                inputs.log(
                    f"{format_method_label(NAME, {'vectors': source} if source else {})} cannot run here: {error}"
                )
        return load_source(sources[-1])

    def _get_exclusion_reasons(
        self, ranker: SpanRanker, sample: "_CorpusSample", inputs: SuggestionInput
    ) -> np.ndarray:
        """Return, per candidate, why `--min-count` or `--max-candidates` excludes it, or ""."""
        min_count, max_count = self._options.min_count or 1, self._options.max_candidates
        inputs.log(f"{len(ranker.keys):,} candidates{sample.size_note}.")
        if min_count == 1 and not max_count:
            return np.full(len(ranker.keys), "")
        counts = np.zeros(len(ranker.keys), np.int64)
        for _, part in inputs.corpus.text.iter_chunks():
            keys = _find_spans(part, inputs.allowed_candidates).keys
            counts += np.bincount(np.searchsorted(ranker.keys, keys[np.isin(keys, ranker.keys)]), minlength=len(counts))
        kept, notes = select_frequent_candidates(counts, min_count, max_count or len(counts))
        for note in notes:
            inputs.log(note)
        reasons = [
            "",
            f"--max-candidates keeps the {max_count} most frequent",
            f"--min-count asks for {min_count} mentions",
        ]
        return np.array(reasons, dtype=object)[np.select([kept, counts >= min_count], [0, 1], default=2)]


def _find_spans(text: TokenizedCorpus, listed: Sequence[str]) -> Spans:
    return Spans.from_mentions(text.find_mentions(listed)) if listed else enumerate_spans(text)


def _find_candidate_indices(ranker: SpanRanker, names: Iterable[str]) -> np.ndarray:
    return np.flatnonzero(np.isin(ranker.keys, hash_names(list(names))[0]))


def build_training_labels(ranker: SpanRanker, review: Review) -> TrainingLabels:
    closed = np.zeros(len(ranker.keys), dtype=bool)
    closed[_find_candidate_indices(ranker, [*review.all_members, *review.junk, *review.withheld])] = True
    members = [_find_candidate_indices(ranker, names) for names in review.members.values()]
    rejected = [
        _find_candidate_indices(ranker, [*review.rejected[category], *review.junk]) for category in review.members
    ]
    return TrainingLabels(members, [np.setdiff1d(*pair) for pair in zip(rejected, members, strict=True)], closed)


class _CorpusSample:
    """The sentences to encode: all of a small corpus, or else the most informative ones and some for each member.

    The informative sentences do not depend on the review, so their vectors stay cached between rounds.
    """

    def __init__(self, inputs: SuggestionInput, max_tokens: int) -> None:
        full_text, self._inputs = inputs.corpus.text, inputs
        self.text, self.size_note = full_text, ""
        if full_text.tokens.size <= max_tokens:
            self._parts = [np.arange(len(full_text.is_joined))]
            return
        key = compute_digest(
            compute_fingerprint(select_informative_sentences),
            load_weights(),
            inputs.corpus.digest,
            list(inputs.allowed_candidates),
            max_tokens,
        )
        informative = get_or_compute_arrays(
            "texts",
            key,
            lambda: {"mask": select_informative_sentences(full_text, inputs.allowed_candidates, max_tokens)},
        )["mask"]
        added = np.zeros_like(informative)
        for starts, _ in group_mentions_by_name(full_text.find_mentions(inputs.review.all_members)).values():
            if not informative[sentences := full_text.tokens.get_sentence_indices(starts)].any():
                added[sentences[:SENTENCES_PER_MEMBER]] = True
        self._parts = [full_text.get_sentence_positions(mask) for mask in (informative, added) if mask.any()]
        self.text = full_text.select_positions(
            np.concatenate([self._parts[0], *(part[1:] for part in self._parts[1:])])
        )
        self.size_note = f", from the {self.text.tokens.size:,} tokens that are read; --set max_tokens=N reads more"

    def encode(self, encoder: TokenEncoder) -> np.ndarray:
        main, *added = map(self._inputs.corpus.text.select_positions, self._parts)
        basis = compute_model_vectors(main, encoder)
        vectors = [
            basis.pop("vectors"),
            *(compute_model_vectors(part, encoder, basis)["vectors"][1:] for part in added),
        ]
        return np.concatenate(vectors, dtype=np.float32)

    def find_spans(self) -> Spans:
        """Return the candidate spans, including reviewed terms that the span rules would exclude."""
        review, candidate_spans = self._inputs.review, _find_spans(self.text, self._inputs.allowed_candidates)
        reviewed = [*review.all_members, *review.junk, *(name for names in review.rejected.values() for name in names)]
        missing = [
            name
            for name, is_present in zip(reviewed, np.isin(hash_names(reviewed)[0], candidate_spans.keys), strict=True)
            if not is_present
        ]
        return Spans.concatenate([candidate_spans, Spans.from_mentions(self.text.find_mentions(missing))])

    def build_graph(self, suggested: list[str]) -> Graph:
        """Return the graph for pattern lookup. Background phrases come from the first PATTERN_TOKENS tokens only."""
        bounds = self.text.tokens.sentence_starts
        part = self.text.select_positions(slice(0, bounds[: np.searchsorted(bounds, PATTERN_TOKENS) + 1][-1]))
        mentions = build_named_mentions(part, extract_phrases(part))
        review = self._inputs.review
        return build_corpus_graph(self.text, mentions, [*review.all_members, *review.withheld, *suggested]).graph

    def explain_exclusion(self, term: str) -> str:
        mentions = self.text.find_mentions([term])
        if not len(mentions.starts):
            return "it is in none of the sentences that are read; --set max_tokens=N reads more"
        return explain_excluded_span(self.text, mentions.starts[0], mentions.ends[0])
