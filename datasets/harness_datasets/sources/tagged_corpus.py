"""Benchmarks from tagged corpora: the tagged spans are the entities, and their tags the gold labels."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from harness_datasets.corpus import Corpus
from harness_datasets.dataset import Dataset, load_cached_dataset
from harness_datasets.readers.annotations import find_brat_annotations
from harness_datasets.readers.documents import read_tagged, read_texts
from harness_datasets.readers.name_matching import fold_label
from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.readers.text_files import list_files, looks_like_path
from harness_datasets.sources.labels import build_labelled_benchmark, draw_sample_mask
from harness_datasets.support.downloads import fetch_dataset
from harness_datasets.support.errors import InputError, resolve_name
from harness_datasets.text.builder import FrequencyThresholds, build_graph
from harness_datasets.text.segmentation import FUNCTION_WORDS, split_sentences, split_words
from harness_datasets.text.tokens import Mentions, Tokens, match_phrases

CROSSNER = tuple(f"crossner-{domain}" for domain in ("ai", "literature", "music", "politics", "science"))
DATASETS_WITH_TEXT = ("anem", "bc5cdr", "bionlp13cg", *CROSSNER, "gum", "muc4", "resume", "wikigold", "wnut17")


def build_tagged_benchmark(
    files: list[Path],
    thresholds: FrequencyThresholds,
    fraction: float,
    dilution_files: list[Path],
    options: ReaderOptions,
    dilution_options: ReaderOptions,
) -> Dataset:
    """Build a dataset from `fraction` of the sentences in `files`, plus name matches in `dilution_files`."""
    labels: dict[str, set[str]] = defaultdict(set)
    category_by_key: dict[str, str] = {}
    phrases: dict[str, list[str]] = {}
    index: dict[str, int] = {}
    spans = array("i")
    sentence_count = 0
    notes: list[str] = []

    def read_tagged_words() -> Iterator[list[str]]:
        nonlocal sentence_count
        for sentence in read_tagged(files, options, notes.append):
            previous_extent = None
            for span in sentence.spans:
                name = sentence.get_span_text(span)
                labels[category_by_key.setdefault(fold_label(span.category), span.category)].add(name)
                phrases[name] = sentence.words[span.start : span.end]
                if (span.start, span.end) != previous_extent:  # A span with two labels is one mention.
                    spans.extend((index.setdefault(name, len(index)), sentence_count, span.start, span.end))
                previous_extent = span.start, span.end
            sentence_count += 1
            yield sentence.words

    texts = read_texts(dilution_files, dilution_options, notes.append)
    dilution_sentences = map(split_words, chain.from_iterable(map(split_sentences, texts)))
    tokens = Tokens.from_sentences(chain(read_tagged_words(), dilution_sentences))
    if not spans:
        raise InputError(f"{files[0]} has no tagged entity.")
    mentions = Mentions.from_sentence_spans(tokens, list(index), spans)
    # Counted before sampling, so that a fraction starts from the whole corpus's seed entities where it has them.
    counts = Counter(dict(zip(index, mentions.count_by_entity().tolist(), strict=True)))
    sampled = np.ones(len(tokens.sentence_starts) - 1, dtype=bool)
    sampled[:sentence_count] = draw_sample_mask(sentence_count, fraction)
    mentions = mentions.select(sampled[tokens.get_sentence_indices(mentions.starts)])
    if dilution_files:
        matches = match_phrases(tokens, {name: phrases[name] for name, _ in counts.most_common()}).remove_nested()
        mentions = mentions.merge(matches.select(matches.starts >= tokens.sentence_starts[sentence_count]))
    # Some corpora tag pronouns, and nobody would start a lexicon from "you". "US" is no pronoun.
    seed_counts = {name: n for name, n in counts.items() if name.lower() not in FUNCTION_WORDS or name[1:].isupper()}
    built = build_graph(tokens, mentions, thresholds)
    dataset = build_labelled_benchmark(built._replace(notes=(*notes, *built.notes)), labels, seed_counts)
    return replace(dataset, corpus=Corpus.from_graph(dataset.graph, *tokens.select_sentences(sampled, mentions)))


def load_tagged_corpus(
    source: str | list[Path],
    fraction: float = 1.0,
    dilute: str = "",
    min_count: int = 1,
    min_entities: int = 2,
    max_entities: int = 0,
    token_field: str = "",
    tag_field: str = "",
    text_field: str = "",
) -> Dataset:
    files = fetch_dataset(source) if isinstance(source, str) else source
    dilution_files, thresholds = get_dilution_files(dilute), FrequencyThresholds(min_count, min_entities, max_entities)
    # With `dilute`, `text_field` is a field of the added files.
    options = ReaderOptions(text_field=token_field or ("" if dilute else text_field), tag_field=tag_field)
    dilution_options = ReaderOptions(text_field=text_field)
    return load_cached_dataset(
        [*files, *filter(None, map(find_brat_annotations, files)), *dilution_files],
        lambda: build_tagged_benchmark(files, thresholds, fraction, dilution_files, options, dilution_options),
    )


def get_dilution_files(dilute: str) -> list[Path]:
    """Return the files of the `+`-separated dataset names and paths in `dilute`."""
    files = []
    for source in [dilute] if dilute and Path(dilute).exists() else filter(None, dilute.split("+")):
        if source.casefold() not in DATASETS_WITH_TEXT and looks_like_path(source):
            files += list_files(Path(source).expanduser())
        else:
            files += fetch_dataset(resolve_name(source, DATASETS_WITH_TEXT, "text to dilute with"))
    return files
