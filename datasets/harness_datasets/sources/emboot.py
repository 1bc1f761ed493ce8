"""Directories in the layout of the Emboot release, which contains the CoNLL and OntoNotes graphs."""

from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from harness_datasets.dataset import Dataset, Gold, load_cached_dataset
from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.readers.seed_lists import read_seed_list
from harness_datasets.readers.tables import read_unquoted_rows
from harness_datasets.readers.text_files import read_lines
from harness_datasets.sources.labels import subsample_counts
from harness_datasets.sources.seed_entities import find_seed_entities
from harness_datasets.support.downloads import fetch_dataset
from harness_datasets.support.errors import InputError


def read_emboot(files: list[Path]) -> Dataset:
    def find_file(glob: str) -> Path:
        for file in files:
            if fnmatch(file.name.lower(), glob.lower()):
                return file
        raise InputError(f"{files[0].parent} is laid out as the Emboot release, but has no file {glob}.")

    if any(file.name.lower().startswith("entityid.") for file in files):
        lexicons = (find_file("entity.lexicon*"), find_file("patterns.lexicon*"), find_file("word.lexicon*"))
        graph = Graph.from_edges(_read_id_edges(find_file("entityId.patternId.counts*"), *lexicons))
    else:
        entities = {row[0] for _, row in read_unquoted_rows(find_file("entity_vocabulary*"), 2)}
        patterns = {row[0] for _, row in read_unquoted_rows(find_file("pattern_vocabulary*"), 2)}
        graph = Graph.from_edges(
            (entity, pattern, 1)
            for _, (_, entity, *contexts) in read_unquoted_rows(find_file("training_data_with_labels*"), 2)
            for pattern in contexts
            if entity in entities and pattern in patterns
        )
    members = defaultdict(set)
    for _, (_, entity, label, *_) in read_unquoted_rows(find_file("entity_label_counts*"), 3):
        if entity in graph.entity_index:
            members[label].add(graph.entity_index[entity])
    # The release's own OntoNotes list has an entity that its graph lacks.
    entries = read_seed_list(find_file("SeedSet*.json"))
    missing_names = [seed.entity for seed in entries if seed.entity not in graph.entity_index]
    seed_entities = find_seed_entities((seed for seed in entries if seed.entity not in missing_names), graph, members)
    if not seed_entities:
        raise InputError(f"No entity of {find_file('SeedSet*.json')} is in the graph.")
    gold = Gold({category: frozenset(members[category]) for category in seed_entities})
    notes = tuple(f"The seed entity {entity!r} is not in the graph and is left out." for entity in missing_names)
    notes = ("Read the directory as an Emboot release.", *notes)
    return Dataset("", graph, seed_entities, gold, default_features="glove", notes=notes)


def _read_id_edges(path: Path, *lexicons: Path) -> Iterator[tuple[str, str, int]]:
    entities, pattern_word_ids, words = (
        {row[0]: row[1] for _, row in read_unquoted_rows(lexicon, 2)} for lexicon in lexicons
    )
    words["@"] = ENTITY_PLACEHOLDER
    try:
        patterns = {key: " ".join(words[word] for word in pattern.split()) for key, pattern in pattern_word_ids.items()}
    except KeyError as error:
        raise InputError(f"{lexicons[1]} uses the word id {error}, which {lexicons[2]} lacks.") from None
    for number, line in enumerate(read_lines(path), 1):
        if not line.isspace():
            try:
                entity, pattern, count = line.split()
                yield entities[entity], patterns[pattern], int(count)
            except (KeyError, ValueError):
                raise InputError(f"{path}, line {number}: expected a known entity id, pattern id and count.") from None


def load_emboot_release(source: str | list[Path], fraction: float = 1.0) -> Dataset:
    files = fetch_dataset(source) if isinstance(source, str) else source
    return subsample_counts(load_cached_dataset(files, lambda: read_emboot(files)), fraction)
