"""Layout detection for a user's dataset. A loader's parameters that have a default are the dataset's options."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness_datasets.dataset import Dataset, load_cached_dataset
from harness_datasets.readers.annotations import select_corpus_files
from harness_datasets.readers.documents import UNTAGGED_CAUSE, is_tagged
from harness_datasets.readers.parquet import is_parquet
from harness_datasets.readers.text_files import list_files, read_lines
from harness_datasets.sources.edge_table import build_table_benchmark, read_bootstrapgan_release
from harness_datasets.sources.emboot import load_emboot_release
from harness_datasets.sources.labels import subsample_counts
from harness_datasets.sources.query_layout import load_query_release
from harness_datasets.sources.tagged_corpus import load_tagged_corpus
from harness_datasets.support.errors import InputError
from harness_datasets.text.builder import FrequencyThresholds


def load_edge_table(
    files: list[Path],
    labels: str = "",
    fraction: float = 1.0,
    min_count: int = 1,
    min_entities: int = 1,
    max_entities: int = 0,
) -> Dataset:
    """Load an edge table. `files` is the table alone, or all files of its directory."""
    seeds = _find_file(files, "seed") if len(files) > 1 else None
    label_file = Path(labels).expanduser() if labels else _find_file(files, "label|gold") if len(files) > 1 else None
    edges = [file for file in files if file not in (seeds, label_file)]
    if label_file is None or len(edges) != 1:
        untagged_file = next((file for file in select_corpus_files(files) if not is_tagged(file)), files[0])
        if not is_parquet(untagged_file):
            next(filter(str.strip, read_lines(untagged_file)))  # Raises the more specific error if the file is empty.
        raise InputError(
            f"{untagged_file} {UNTAGGED_CAUSE} If it is an entity-pattern-count table, name its labels: "
            "PATH:labels=FILE. For raw text, use harness expand."
        )
    thresholds = FrequencyThresholds(min_count, min_entities, max_entities)
    inputs = [*edges, *list_files(label_file), *filter(None, [seeds])]
    return subsample_counts(
        load_cached_dataset(inputs, lambda: build_table_benchmark(edges[0], label_file, seeds, thresholds)),
        fraction,
    )


def load_bootstrapgan_directory(files: list[Path], fraction: float = 1.0) -> Dataset:
    links, labels, seeds = (_find_file(files, rf"^{name}\.txt") for name in ("links", "entity_labels", "seeds"))
    if links is None or labels is None:
        raise InputError(f"{files[0].parent} needs both links.txt and entity_labels.txt.")
    inputs = [links, labels, *filter(None, [seeds])]
    return subsample_counts(
        load_cached_dataset(inputs, lambda: read_bootstrapgan_release(links, labels, seeds)), fraction
    )


def detect_loader(path: Path) -> Callable[..., Dataset]:
    """Return the loader for the layout of the file or directory `path`."""
    files = list_files(path)
    if path.is_dir():
        files = [file for file in files if not re.match("readme|licen[cs]e", file.name, re.IGNORECASE)] or files
        layouts: dict[str, Callable[..., Dataset]] = {
            r"^entity_label_counts": load_emboot_release,
            r"^links\.txt": load_bootstrapgan_directory,
            r"^entity2id\.txt": load_query_release,
        }
        for marker, loader in layouts.items():
            directories = {file.parent for file in files if re.match(marker, file.name, re.IGNORECASE)}
            if len(directories) > 1:
                raise InputError(
                    f"{path} holds several datasets. Name one: {', '.join(map(str, sorted(directories)))}."
                )
            if directories:
                return partial(loader, files)
    texts = select_corpus_files([file for file in files if len(files) == 1 or not _find_file([file], "seed")])
    return partial(load_tagged_corpus, texts) if all(map(is_tagged, texts)) else partial(load_edge_table, files)


def _find_file(files: list[Path], pattern: str) -> Path | None:
    matches = [file for file in files if re.search(pattern, file.name, re.IGNORECASE)]
    if len(matches) > 1:
        raise InputError(f"{matches[0]} and {matches[1]} seem to have the same role. Keep one in the directory.")
    return next(iter(matches), None)
