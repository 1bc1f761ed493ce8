"""Directories in the layout of the Wiki, APR and NERD sets: candidates, queries, gold lists and optional sentences."""

from array import array
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from harness_datasets.corpus import Corpus
from harness_datasets.dataset import Dataset, Gold, Query, load_cached_dataset
from harness_datasets.graph import Graph
from harness_datasets.readers.name_matching import normalize_text
from harness_datasets.readers.tables import read_unquoted_rows
from harness_datasets.readers.text_files import read_json, read_lines
from harness_datasets.sources.seed_entities import SEEDS_PER_CATEGORY
from harness_datasets.support.downloads import fetch_dataset
from harness_datasets.support.errors import InputError
from harness_datasets.text.builder import FrequencyThresholds, build_graph
from harness_datasets.text.tokens import Mentions, Tokens

CANDIDATES_FILE, SENTENCES_FILE = "entity2id.txt", "sentences.json"


def load_query_release(files: list[Path], min_entities: int = 2, max_entities: int = 0) -> Dataset:
    candidates = next(file for file in files if file.name.lower().startswith(CANDIDATES_FILE))
    directory, thresholds = candidates.parent, FrequencyThresholds(1, min_entities, max_entities)
    # Only these files are hashed: the directory may also contain gigabytes of embeddings.
    sentences = [file for file in files if file.parent == directory and file.name.lower().startswith(SENTENCES_FILE)][
        :1
    ]
    queries, gold = ({file.stem: file for file in files if file.parent == directory / part} for part in ("query", "gt"))
    if not queries:
        raise InputError(f"{directory} has {CANDIDATES_FILE}, but no queries in {directory / 'query'}.")
    if without_gold := sorted(queries.keys() - gold.keys()):
        raise InputError(f"{queries[without_gold[0]]} has no gold list of the same name in {directory / 'gt'}.")
    inputs = [candidates, *sentences, *queries.values(), *gold.values()]
    return load_cached_dataset(inputs, lambda: _build_benchmark(candidates, sentences, queries, gold, thresholds))


def load_nerd(min_entities: int = 2, max_entities: int = 0) -> Dataset:
    """Most names have one or two mentions, which is too few for `corpus` features, so the default is GloVe."""
    return replace(load_query_release(fetch_dataset("nerd"), min_entities, max_entities), default_features="glove")


def _build_benchmark(
    candidates: Path,
    sentences: list[Path],
    query_files: Mapping[str, Path],
    gold_files: Mapping[str, Path],
    thresholds: FrequencyThresholds,
) -> Dataset:
    """Build the dataset. Candidates without a pattern are kept, since dropping them would make the task easier."""
    names = _read_candidates(candidates)
    mention_graph, corpus, notes = (
        Graph.from_edges([]),
        None,
        [f"There is no {SENTENCES_FILE}, so there are names only."],
    )
    if sentences:
        tokens, mentions = _read_sentences(sentences[0], names)
        mention_graph, graph_notes = build_graph(tokens, mentions, thresholds)
        notes = [note for note in graph_notes if "patterns that" in note]
    edges = mention_graph.counts.tocoo()
    graph = Graph.from_indices(
        [*mention_graph.entities, *names.values()], mention_graph.patterns, edges.row, edges.col, edges.data
    )
    if sentences:
        corpus = Corpus.from_graph(graph, tokens, mentions)
    if merged := len(names) - len(graph.entities):
        notes.append(f"{merged:,} ids repeat the name of another, and count as that entity.")
    entities = {number: graph.entity_index[name] for number, name in names.items()}

    members, missing_count = {}, 0
    for category, file in sorted(gold_files.items()):
        listed = set(_read_members(file))
        members[category] = frozenset(entities[number] for number in listed & entities.keys())
        missing_count += len(listed - entities.keys())
    if missing_count:
        notes.append(f"{missing_count:,} gold members are not in {CANDIDATES_FILE}, and are left out.")

    queries, seed_entities, used_entities = [], {}, set[int]()
    for category, file in sorted(query_files.items()):
        category_queries = list(_read_queries(file, entities))
        if exhausted := [seeds for seeds in category_queries if not members[category].difference(seeds)]:
            seed_names = ", ".join(graph.entities[entity] for entity in exhausted[0])
            raise InputError(f"{gold_files[category]} has no member left to find for the query {seed_names}.")
        queries += [Query(category, seeds) for seeds in category_queries]
        if unused := [entity for entity in dict.fromkeys(chain(*category_queries)) if entity not in used_entities][
            :SEEDS_PER_CATEGORY
        ]:
            seed_entities[category] = tuple(unused)
            used_entities.update(unused)
    features = "corpus" if graph.patterns else "glove"
    return Dataset("", graph, seed_entities, Gold(members), features, "", tuple(notes), corpus, tuple(queries))


def _parse_integer(text: str, path: Path, line: int, field_name: str = "id") -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"{path}, line {line}: the {field_name} {text[:40]!r} is not a whole number.") from None


def _read_candidates(path: Path) -> dict[int, str]:
    names: dict[int, str] = {}
    for line, (name, number, *_) in read_unquoted_rows(path, 2):
        if names.setdefault(_parse_integer(number, path, line), name) != name:
            raise InputError(f"{path}, line {line}: the id {number} already stands for {names[int(number)]!r}.")
    return names


def _read_members(path: Path) -> Iterator[int]:
    for line, (number, _, label, *_) in read_unquoted_rows(path, 3):
        if _parse_integer(label, path, line, "label") >= 1:
            yield _parse_integer(number, path, line)


def _read_queries(path: Path, entities: Mapping[int, int]) -> Iterator[tuple[int, ...]]:
    has_query = False
    for line, text in enumerate(read_lines(path), 1):
        if text.strip().upper() == "EXIT":
            break
        numbers = [_parse_integer(word, path, line) for word in text.split()]
        if unknown := [number for number in numbers if number not in entities]:
            raise InputError(f"{path}, line {line}: the id {unknown[0]} is not in {CANDIDATES_FILE}.")
        if numbers:
            has_query = True
            yield tuple(dict.fromkeys(entities[number] for number in numbers))
    if not has_query:
        raise InputError(f"{path} has no query.")


def _read_sentences(path: Path, names: Mapping[int, str]) -> tuple[Tokens, Mentions]:
    """Return the tokens and mentions in `path`. `end` is inclusive. `type` is a label and is not read."""
    index = {name: position for position, name in enumerate(dict.fromkeys(names.values()))}
    spans = array("i")

    def read_token_lists() -> Iterator[list[str]]:
        for sentence, (line, record) in enumerate(read_json(path, by_line=True)):
            try:
                if not isinstance(record["tokens"], list):
                    raise TypeError
                # A blank token keeps its index, since the offsets count it.
                words = [normalize_text(word.encode(errors="replace").decode()) or "_" for word in record["tokens"]]
                mentions = [
                    [int(mention[key]) for key in ("entityId", "start", "end")] for mention in record["entityMentions"]
                ]
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
                raise InputError(
                    f"{path}, line {line}: expected `tokens`, and `entityMentions` with `entityId`, `start` and `end`."
                ) from None
            for number, start, last in mentions:
                if not 0 <= start <= last < len(words):
                    raise InputError(
                        f"{path}, line {line}: a mention from {start} to {last} does not fit {len(words)} tokens. "
                        "Tokens count from 0, and `end` is the mention's last one."
                    )
                if number in names:
                    spans.extend((index[names[number]], sentence, start, last + 1))
            yield words

    tokens = Tokens.from_sentences(read_token_lists())
    if not spans:
        raise InputError(f"{path} mentions no id of {CANDIDATES_FILE}.")
    return tokens, Mentions.from_sentence_spans(tokens, list(index), spans)
