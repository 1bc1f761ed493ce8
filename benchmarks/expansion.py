"""Measures `harness expand` as an engineer uses it, with a corpus's gold tags as the reviewer.

    python benchmarks/expansion.py measure CORPUS...    # also takes -o OPTION=VALUE and --set KEY=VALUE
    python benchmarks/expansion.py fit CORPUS...        # writes harness/expansion/weights.json

A corpus is a tagged file or directory, or TASTEset's table. The product is given its words and never its tags.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack
from sklearn.linear_model import LogisticRegression

import harness
from harness.expansion.corpus.spans import Spans, compute_span_features, enumerate_spans
from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness.expansion.corpus.tokenizer import read_corpus
from harness.expansion.corpus.vectors import compute_model_vectors, compute_static_vectors, create_encoder
from harness.expansion.corpus.vocabulary import hash_names
from harness.expansion.span_ranker import SpanRanker
from harness.expansion.span_suggester import build_training_labels
from harness.expansion.suggester import Review
from harness.expansion.weights import WEIGHTS_FILE
from harness.registry.configs import parse_assignments
from harness_datasets.readers.documents import read_tagged
from harness_datasets.readers.name_matching import fold_name
from harness_datasets.readers.read_report import DEFAULT_READER_OPTIONS
from harness_datasets.readers.sentences import Span
from harness_datasets.readers.text_files import list_files
from harness_datasets.support.downloads import fetch_glove

TOKENS, CATEGORIES, SEED_ENTITIES, ROUNDS, SUGGESTIONS, MIN_ENTITIES = 50_000, 3, 8, 3, 100, 80
FIXED_RANKING_WEIGHTS = {"usage mismatch": -2.0}
"""Chosen on MUC-4's development texts, because the tagged samples have too few frequent look-alikes to fit it."""
UNTAGGED_SPAN_WEIGHT = 0.05
"""The sample weight of a span that overlaps no tagged entity. It may be a phrase of an untagged category."""


@dataclass(frozen=True)
class Sample:
    """The first sentences of a corpus, as plain text and gold names."""

    name: str
    lines: list[str]
    gold: dict[str, Counter[str]]

    @classmethod
    def from_path(cls, path: Path, tokens: int = TOKENS) -> Sample:
        lines, gold = [], defaultdict[str, Counter[str]](Counter)
        for line, size, names in (
            _read_tasteset_lines(path) if path.name == "TASTEset.csv" else _read_tagged_lines(path)
        ):
            lines.append(line)
            for category, name in names:
                gold[category][" ".join(name.lower().split())] += 1
            if (tokens := tokens - size) <= 0:
                break
        return cls(f"{path.parent.name}/{path.name}", lines, dict(gold))

    @cached_property
    def names(self) -> dict[str, set[str]]:
        return {category: set(map(fold_name, names)) for category, names in self.gold.items()}

    def list_largest_categories(self, min_entities: int = MIN_ENTITIES) -> list[str]:
        """Returns the categories with at least `min_entities` entities, largest first, except "misc"."""
        usable = [
            category
            for category, names in self.names.items()
            if len(names) >= min_entities and category.lower() != "misc"
        ]
        return sorted(usable, key=lambda category: -len(self.names[category]))

    def select_seed_entities(self, category: str, count: int = SEED_ENTITIES) -> list[str]:
        """Returns the `count` most frequent entities of `category` that have no other label."""
        ranked = {fold_name(name): name for name, _ in self.gold[category].most_common()}
        return [name for key, name in ranked.items() if sum(key in item for item in self.names.values()) == 1][:count]

    def write(self, directory: Path) -> Path:
        (path := directory / "corpus.jsonl").write_text(
            "".join(json.dumps({"text": line}) + "\n" for line in self.lines)
        )
        return path


def _read_tagged_lines(path: Path) -> Iterator[tuple[str, int, list[tuple[str, str]]]]:
    for sentence in read_tagged(list_files(path)):
        names = [(span.category, sentence.get_span_text(span)) for span in sentence.spans]
        yield sentence.get_span_text(Span(0, len(sentence.words), "")), len(sentence.words), names


def _read_tasteset_lines(path: Path) -> Iterator[tuple[str, int, list[tuple[str, str]]]]:
    with path.open(encoding="utf-8", newline="") as stream:
        for row in csv.DictReader(stream):
            text, spans = row["ingredients"], json.loads(row["ingredients_entities"])
            names = [(span["type"], text[span["start"] : span["end"]]) for span in spans]
            yield text, len(re.findall(r"\w+|\S", text)), names


def measure_sample(sample: Sample, categories: Sequence[str], options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as directory:
        corpus, seeds, out = (
            sample.write(Path(directory)),
            Path(directory) / "seeds.json",
            Path(directory) / "lexicon.jsonl",
        )
        seeds.write_text(json.dumps({category: sample.select_seed_entities(category) for category in categories}))
        correct, shown, seconds = defaultdict[str, list[int]](list), Counter[str](), []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            harness.expand(corpus, seeds, out, iterations=SUGGESTIONS // 10, **options)
            seconds.append(time.perf_counter() - start)
            rows, marks = [json.loads(line) for line in out.read_text().splitlines()], Counter[tuple[str, str]]()
            for row in (row for row in rows if not row["mark"]):
                row["mark"] = "accepted" if fold_name(row["entity"]) in sample.names[row["category"]] else "rejected"
                marks[row["category"], row["mark"]] += 1
                shown[row["category"]] += 1
            for category in categories:
                correct[category].append(marks[category, "accepted"])
            out.write_text("".join(json.dumps(row) + "\n" for row in rows))
        candidates = enumerate_spans(read_corpus([corpus], DEFAULT_READER_OPTIONS, None, []).text).keys
    for category in categories:
        names = sorted(sample.names[category])
        possible = min(ROUNDS * SUGGESTIONS, len(names) - SEED_ENTITIES)
        yield {
            "corpus": sample.name,
            "category": category,
            "entities": len(names),
            "coverage": 100 * np.isin(hash_names(names)[0], candidates).mean(),
            "right by round": " ".join(map(str, correct[category])),
            "shown": shown[category],
            "found": 100 * sum(correct[category]) / possible,
            "first seconds": seconds[0],
            "later seconds": max(seconds[1:]),
        }


@dataclass(frozen=True)
class EncodedSample:
    """A sample with the inputs of the span ranker."""

    sample: Sample
    text: TokenizedCorpus
    spans: Spans
    vectors: np.ndarray

    @classmethod
    def from_sample(cls, sample: Sample, kind: str) -> EncodedSample:
        with tempfile.TemporaryDirectory() as directory:
            text = read_corpus([sample.write(Path(directory))], DEFAULT_READER_OPTIONS, None, []).text
        if kind == "model":
            vectors = compute_model_vectors(text, create_encoder(text.language, fast=False))["vectors"].astype(
                np.float32
            )
        else:
            vectors = compute_static_vectors(text, fetch_glove() if kind == "glove" else None)
        return cls(sample, text, enumerate_spans(text), vectors)


def fit_phrases(encoded_samples: Sequence[EncodedSample], with_bonds: bool) -> dict[str, list[float]]:
    """Returns the feature weights that predict which of the spans at a tagged entity is that entity."""
    tables, labels, weights, sizes = [], [], [], dict[str, int]()
    for encoded in encoded_samples:
        spans = encoded.spans
        is_gold = np.isin(spans.keys, hash_names([name for item in encoded.sample.names.values() for name in item])[0])
        # A name inside a longer one, as "cancer" in "breast cancer", is not tagged there.
        lengths = (is_gold * (spans.ends - spans.starts)).astype(np.float32)
        longest = spans.get_max_overlapping_score(lengths, len(encoded.vectors))
        features = list(compute_span_features(encoded.text, spans, encoded.vectors if with_bonds else None))
        sizes, rows = {name: size for name, _, size in features}, np.arange(len(is_gold) + 1)
        tables.append(
            hstack(
                [
                    csr_array((np.ones(len(values)), values, rows), shape=(len(values), size))
                    for _, values, size in features
                ]
            )
        )
        labels.append(is_gold & (lengths == longest))
        span_weights = (
            np.where(longest > 0, 1, UNTAGGED_SPAN_WEIGHT) / spans.unique_keys[2][spans.unique_keys[1]] ** 0.5
        )
        weights.append(span_weights * 10_000 / span_weights.sum())
    model = LogisticRegression(alpha=10, max_iter=500).fit(
        vstack(tables), np.concatenate(labels), np.concatenate(weights)
    )
    parts = np.split(model.coef_[0] + model.intercept_[0] / len(sizes), np.cumsum(list(sizes.values()))[:-1])
    return {name: part.round(2).tolist() for name, part in zip(sizes, parts, strict=True)}


TrainingBatch = tuple[dict[str, np.ndarray], np.ndarray]
"""The ranking features of some candidates, and whether each is correct."""


def simulate_review(
    encoded: EncodedSample, weights: dict[str, Any], categories: Sequence[str], seeds: int, quota: int
) -> Iterator[TrainingBatch]:
    """Simulates three reviewed rounds by the gold tags, and yields each round's shortlisted candidates."""
    ranker, sample = SpanRanker(encoded.text, encoded.spans, encoded.vectors, weights), encoded.sample
    members = {category: sample.select_seed_entities(category, seeds) for category in categories}
    members = {name: item for name, item in members.items() if np.isin(hash_names(item)[0], ranker.keys).any()}
    labels = (
        build_training_labels(ranker, Review(members, {category: [] for category in members}, [], []))
        if members
        else None
    )
    is_gold = [np.isin(ranker.keys, hash_names(list(sample.names[category]))[0]) for category in members]
    for _ in range(ROUNDS if labels else 0):
        assert labels
        category_features = ranker.compute_features(labels, np.random.default_rng(0))
        probabilities = [item.predict_probabilities(weights["ranking"]) for item in category_features]
        ranked = [
            (item.order[: len(values)], values) for item, values in zip(category_features, probabilities, strict=True)
        ]
        for item, (shortlist, _), gold in zip(category_features, ranked, is_gold, strict=True):
            yield item.values, gold[shortlist]
        picks = [
            np.array([pick for pick, _ in item], int) for item in ranker.select_suggestions(ranked, quota, 0.02)[0]
        ]
        accepted = [item[gold[item]] for item, gold in zip(picks, is_gold, strict=True)]
        labels.excluded[np.concatenate(accepted)] = True
        labels = labels._replace(
            members=[np.append(*pair) for pair in zip(labels.members, accepted, strict=True)],
            rejected=[
                np.append(old, item[~gold[item]])
                for old, item, gold in zip(labels.rejected, picks, is_gold, strict=True)
            ],
        )


def collect_training_batches(encoded: EncodedSample, weights: dict[str, Any]) -> list[TrainingBatch]:
    """Returns training batches for large and small categories, together and alone, with many and few seeds."""
    ranked = encoded.sample.list_largest_categories(min_entities=20)
    plans = [
        (ranked[:3], 8, 100),
        (ranked[3:7], 8, 50),
        (ranked[:1], 4, 30),
        (ranked[-2:], 3, 30),
        (ranked[1:2], 8, 100),
    ]
    return [batch for plan in plans for batch in simulate_review(encoded, weights, *plan)]


def fit_ranking(batches: Sequence[TrainingBatch]) -> dict[str, float]:
    names = [name for name in batches[0][0] if name not in FIXED_RANKING_WEIGHTS]
    table = np.vstack([np.column_stack([features[name] for name in names]) for features, _ in batches])
    # The head of the list is what a user sees, so it counts for more.
    weights = np.concatenate([100 / (100 + np.arange(len(correct))) for _, correct in batches])
    model = LogisticRegression(alpha=10, fit_intercept=False, solver="newton-cholesky")
    model.fit(table, np.concatenate([correct for _, correct in batches]), weights)
    return dict(zip(names, model.coef_[0].round(3).tolist(), strict=True)) | FIXED_RANKING_WEIGHTS


INITIAL_RANKING_WEIGHTS = {"one": 1.5, "log fit": 2.5, "phrase": 1.0}
"""The ranking weights of the simulated rounds, before fitted ones exist."""


def fit_weights(paths: Sequence[Path]) -> dict[str, Any]:
    samples, fitted = [Sample.from_path(path, tokens) for path in paths for tokens in (TOKENS, TOKENS // 15)], {}
    for name, kinds in {"model": ["model"], "plain": ["glove", "corpus"]}.items():
        encoded_samples = [EncodedSample.from_sample(sample, kind) for sample in samples for kind in kinds]
        weights = {
            "phrase": fit_phrases(encoded_samples[:: 2 * len(kinds)], name == "model"),
            "ranking": INITIAL_RANKING_WEIGHTS,
        }
        batches = [batch for encoded in encoded_samples for batch in collect_training_batches(encoded, weights)]
        fitted[name] = weights | {"ranking": fit_ranking(batches)}
    return fitted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["measure", "fit"])
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("--tokens", type=int, default=TOKENS)
    parser.add_argument("--alone", action="store_true", help="grow each category by itself")
    parser.add_argument("-o", action="append", default=[])
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    if arguments.job == "fit":
        text = json.dumps(fit_weights(arguments.corpora), indent=1)
        WEIGHTS_FILE.write_text(re.sub(r"\[[^\]]*\]", lambda found: " ".join(found[0].split()), text) + "\n")
        return
    import pandas as pd

    options, rows = (
        parse_assignments(arguments.o) | {"overrides": parse_assignments(arguments.set)},
        list[dict[str, Any]](),
    )
    for sample in (Sample.from_path(path, arguments.tokens) for path in arguments.corpora):
        categories = sample.list_largest_categories()[:CATEGORIES]
        for together in [[category] for category in categories] if arguments.alone else [categories]:
            rows += measure_sample(sample, together, options)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="%.1f"))
    print(table.groupby("corpus")[["coverage", "found"]].mean().mean().to_string(float_format="%.1f"))


if __name__ == "__main__":
    main()
