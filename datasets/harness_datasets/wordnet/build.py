"""Derives the bundled files from WordNet 3.0: `python -m harness_datasets.wordnet.build [DIRECTORY]`."""

import json
import lzma
import re
import sys
from collections import Counter
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness_datasets.dataset import Dataset
from harness_datasets.sources.labels import build_labelled_benchmark
from harness_datasets.text.builder import FrequencyThresholds, build_graph
from harness_datasets.text.segmentation import split_words
from harness_datasets.text.tokens import Tokens
from harness_datasets.wordnet.bundle import GRAPH_FILE
from harness_datasets.wordnet.vocabulary import ENDINGS, VOCABULARY_FILE, Vocabulary

DEBIAN_DIRECTORY = Path("/usr/share/wordnet")
THRESHOLDS = FrequencyThresholds(min_count=10, min_entities=10, max_entities=30)
"""These keep the graph small enough for every method to run on it in a few minutes."""
LEXICOGRAPHER_FILES = {
    5: "animal", 6: "artifact", 8: "body", 13: "food", 15: "location", 18: "person", 20: "plant", 27: "substance",
    28: "time",
}  # fmt: skip
MUC_SENSES = 3
MUC_ROOTS = {
    "weapon": [("weapon", 1), ("weaponry", 1), ("explosive", 1), ("explosive_device", 1), ("rocket", 1)],
    "building": [("building", 1), ("building_complex", 1), ("housing", 1), ("establishment", 4), ("facility", 1)],
    "human": [("person", 1), ("people", 1), ("personnel", 1)],
    "location": [("location", 1), ("geological_formation", 1), ("body_of_water", 1), ("land", 4), ("road", 1)],
    "time": [("time_period", 1), ("time_unit", 1), ("point", 6)],
    "event": [("event", 1)],
}
"""A sense is in the first class that has one of its hypernyms, given as (lemma, sense number)."""
SENSE_KEY_CLASSES = {"1": "noun", "2": "verb", "3": "adj", "4": "adv", "5": "adj"}


class Synset(NamedTuple):
    lexicographer_file: int
    hypernyms: list[str]
    is_instance: bool
    gloss: str


class WordNet:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.synsets = {
            word_class: dict(map(_parse_synset, self.read_lines(f"data.{word_class}"))) for word_class in ENDINGS
        }
        self.senses = {
            word_class: {row[0]: row[-int(row[2]) :] for row in map(str.split, self.read_lines(f"index.{word_class}"))}
            for word_class in ENDINGS
        }

    def read_lines(self, name: str) -> list[str]:
        """Return the lines of the file `name`, without the licence header, whose lines start with spaces."""
        return [line for line in (self.directory / name).read_text("latin-1").splitlines() if not line.startswith(" ")]

    def get_noun_senses(self, lemma: str) -> list[str]:
        """Return the senses of `lemma` by frequency, without named people such as Clarence Day if others exist."""
        nouns, senses = self.synsets["noun"], self.senses["noun"][lemma]
        common = [s for s in senses if not (nouns[s].is_instance and nouns[s].lexicographer_file == 18)]
        return common or senses


def _parse_synset(line: str) -> tuple[str, Synset]:
    head, _, gloss = line.partition(" | ")
    offset, lexicographer_file = head.split()[:2]
    return offset, Synset(int(lexicographer_file), re.findall(r" @i? (\d{8}) n", head), " @i " in head, gloss.strip())


def build_vocabulary(wordnet: WordNet) -> Vocabulary:
    use_counts: Counter[tuple[str, str]] = Counter()
    for key, _, count in map(str.split, wordnet.read_lines("cntlist.rev")):
        lemma, _, rest = key.partition("%")
        use_counts[SENSE_KEY_CLASSES[rest[0]], lemma] += int(count)
    weights = {
        word_class: {
            lemma: 10 * use_counts[word_class, lemma] + len(senses)
            for lemma, senses in wordnet.senses[word_class].items()
            if re.fullmatch(r"[a-z]+(-[a-z]+)*", lemma)
        }
        for word_class in ENDINGS
    }
    irregular = {
        word_class: {
            row[0]: row[1]
            for row in map(str.split, wordnet.read_lines(f"{word_class}.exc"))
            if row[1] in weights[word_class]
        }
        for word_class in ENDINGS
    }

    @cache
    def get_ancestors(sense: str) -> frozenset[str]:
        return frozenset([sense]).union(*map(get_ancestors, wordnet.synsets["noun"][sense].hypernyms))

    roots = {
        name: {wordnet.senses["noun"][lemma][n - 1] for lemma, n in root_senses}
        for name, root_senses in MUC_ROOTS.items()
    }
    classes = {
        lemma: [
            next((name for name, root_senses in roots.items() if root_senses & get_ancestors(sense)), "")
            for sense in wordnet.get_noun_senses(lemma)[:MUC_SENSES]
        ]
        for lemma in weights["noun"]
    }
    return Vocabulary(weights, irregular, {lemma: names for lemma, names in classes.items() if any(names)})


def build_dataset(wordnet: WordNet, vocabulary: Vocabulary) -> Dataset:
    # A gloss is its definitions and then its quoted examples, with semicolons between.
    definitions = (synset.gloss.partition('; "')[0] for synset in wordnet.synsets["noun"].values())
    tokens = Tokens.from_sentences(split_words(part) for gloss in definitions for part in gloss.split(";"))
    mentions = vocabulary.find_noun_mentions(tokens)
    built = build_graph(tokens, mentions, THRESHOLDS)
    files = {
        noun: {wordnet.synsets["noun"][sense].lexicographer_file for sense in wordnet.get_noun_senses(noun)}
        for noun in built.graph.entities
    }
    labels = {name: {noun for noun in files if number in files[noun]} for number, name in LEXICOGRAPHER_FILES.items()}
    counts = dict(zip(mentions.names, mentions.count_by_entity().tolist(), strict=True))
    return build_labelled_benchmark(built, labels, {noun: counts[noun] for noun in files if len(files[noun]) == 1})


def main(directory: Path) -> None:
    wordnet = WordNet(directory)
    vocabulary = build_vocabulary(wordnet)
    contents = {VOCABULARY_FILE: asdict(vocabulary), GRAPH_FILE: build_dataset(wordnet, vocabulary).to_json()}
    for path, content in contents.items():
        path.write_bytes(lzma.compress(json.dumps(content, separators=(",", ":")).encode(), preset=9))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DEBIAN_DIRECTORY)
