"""The GMR paper's MUC-4 corpus. Its answer key is not public, so the gold labels come from WordNet."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path

from harness_datasets.corpus import Corpus
from harness_datasets.dataset import Dataset, load_cached_dataset
from harness_datasets.graph import Graph
from harness_datasets.readers.documents import read_texts
from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.sources.labels import build_labelled_benchmark, draw_sample_mask
from harness_datasets.sources.tagged_corpus import get_dilution_files
from harness_datasets.support.downloads import fetch_dataset
from harness_datasets.support.errors import UnavailableError, resolve_name
from harness_datasets.support.terminal import track_progress
from harness_datasets.text.builder import FrequencyThresholds, build_graph, filter_graph
from harness_datasets.text.parsing import (
    INSTALL_HINT,
    extract_syntactic_pairs,
    find_model,
    get_model_identity,
    load_parser,
)
from harness_datasets.text.segmentation import split_sentences, split_words
from harness_datasets.text.tokens import Tokens
from harness_datasets.wordnet.vocabulary import load_bundled_vocabulary

CAVEAT = "gold labels derived from WordNet, not the GMR paper's answer key"


def build_muc4_benchmark(
    files: list[Path],
    thresholds: FrequencyThresholds,
    fraction: float,
    dilution_files: list[Path],
    parser: str | None,
    text_field: str,
) -> Dataset:
    """Build the dataset. Entities are the noun lemmas in WordNet, since it cannot label other words."""
    vocabulary = load_bundled_vocabulary()
    documents = list(read_texts(files))
    notes: list[str] = []
    sample = compress(documents, draw_sample_mask(len(documents), fraction))
    sentences = list(
        _split_lowercase_sentences(
            chain(sample, read_texts(dilution_files, ReaderOptions(text_field=text_field), notes.append))
        )
    )
    tokens = Tokens.from_sentences(map(split_words, sentences))
    mentions = vocabulary.find_noun_mentions(tokens)
    if parser is None:
        built = build_graph(tokens, mentions, thresholds)
    else:
        tracked_sentences = track_progress(sentences, "Parsing muc4")
        pairs = chain.from_iterable(
            map(extract_syntactic_pairs, load_parser(parser).pipe(tracked_sentences, batch_size=128))
        )
        nouns = ((lemma, pattern, 1) for word, pattern in pairs if (lemma := vocabulary.get_noun_lemma(word)))
        built = filter_graph(Graph.from_edges(nouns), thresholds)
    built = built._replace(notes=(*notes, *built.notes))
    labels = defaultdict(set)
    for noun in built.graph.entities:
        for category in filter(None, vocabulary.muc_classes.get(noun, ())):
            labels[category].add(noun)
    # Counted in the whole corpus, so that every protocol starts from the same seed entities where it has them.
    counts: Counter[str] = Counter()
    for word, count in Counter(
        chain.from_iterable(map(split_words, _split_lowercase_sentences(iter(documents))))
    ).items():
        lemma = vocabulary.get_noun_lemma(word)
        if lemma and all(vocabulary.muc_classes.get(lemma, [""])):
            counts[lemma] += count
    corpus = Corpus.from_graph(built.graph, tokens, mentions)
    return replace(build_labelled_benchmark(built, labels, counts), caveat=CAVEAT, corpus=corpus)


def _split_lowercase_sentences(texts: Iterator[str]) -> Iterator[str]:
    return (sentence.lower() for text in texts for sentence in split_sentences(text))


def load_muc4(
    patterns: str = "context",
    fraction: float = 1.0,
    dilute: str = "",
    min_count: int = 5,
    min_entities: int = 5,
    max_entities: int = 30,
    text_field: str = "",
) -> Dataset:
    parser = None
    if resolve_name(patterns, ("context", "syntactic"), "kind of pattern") == "syntactic":
        parser = find_model()
        if parser is None:
            raise UnavailableError(f"Syntactic patterns need an English spaCy model: {INSTALL_HINT}")
    files, dilution_files, thresholds = (
        fetch_dataset("muc4"),
        get_dilution_files(dilute),
        FrequencyThresholds(min_count, min_entities, max_entities),
    )
    return load_cached_dataset(
        files + dilution_files,
        lambda: build_muc4_benchmark(files, thresholds, fraction, dilution_files, parser, text_field),
        parser and get_model_identity(parser),
    )
