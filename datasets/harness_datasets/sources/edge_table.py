"""Benchmarks from an entity-pattern-count table and a labels file, and from the BootstrapGAN release's layout."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from harness_datasets.dataset import Dataset
from harness_datasets.graph import Graph
from harness_datasets.readers.name_matching import EntityFinder, fold_name, normalize_text
from harness_datasets.readers.read_report import ReadReport, emit_reports
from harness_datasets.readers.seed_lists import SeedEntry, read_seed_list
from harness_datasets.readers.tables import (
    ENTITY_HEADINGS,
    find_header,
    normalize_heading,
    read_rows,
    read_unquoted_rows,
)
from harness_datasets.sources.labels import build_labelled_benchmark
from harness_datasets.sources.seed_entities import find_seed_entities
from harness_datasets.support.errors import InputError
from harness_datasets.text.builder import FrequencyThresholds, GraphBuildResult, filter_graph

HEADINGS = {
    "entity": ENTITY_HEADINGS,
    "pattern": ("pattern", "patterns", "context", "feature"),
    "count": ("count", "counts", "frequency", "freq", "n", "weight", "occurrences"),
}
_COUNT = re.compile(r"\+?\d{1,12}(?:[.,]00?|(?:[.,]\d+)?e\+?0?\d)?")
"""3, 3.0 and 3e+02. Not 1.200 or 1,200, which mean different things in different countries."""


def build_table_benchmark(edges: Path, labels: Path, seeds: Path | None, thresholds: FrequencyThresholds) -> Dataset:
    notes: list[str] = []
    graph = Graph.from_edges(_read_edges(read_report := ReadReport(edges)))
    emit_reports([read_report], notes.append)
    if not graph.counts.nnz:
        raise InputError(f"{edges} has no row with an entity, a pattern and a count above 0.")
    lists = read_seed_list(labels, notes.append), read_seed_list(seeds, notes.append) if seeds else None
    built = filter_graph(graph, thresholds)
    return _build_benchmark(built._replace(notes=(*notes, *built.notes)), *lists)


def read_bootstrapgan_release(links: Path, labels: Path, seeds: Path | None) -> Dataset:
    """Return the dataset in `links`, `labels` and `seeds`. The release's pickles are never read."""
    graph = Graph.from_edges((row.cells[0], row.cells[1], 1) for row in read_unquoted_rows(links, 2))
    note = f"Read {', '.join(file.name for file in (links, labels, seeds) if file)} as a BootstrapGAN release."
    dataset = _build_benchmark(
        GraphBuildResult(graph, (note,)), _read_labels(labels), _read_labels(seeds) if seeds else None
    )
    return replace(dataset, default_features="glove")


def _read_labels(path: Path) -> list[SeedEntry]:
    rows = read_unquoted_rows(path, 2)
    return [SeedEntry(label, cells[0], f"{path}, line {line}") for line, cells in rows for label in cells[1].split()]


def _read_edges(read_report: ReadReport) -> Iterator[tuple[str, str, int]]:
    path = read_report.path
    header, columns, rows = find_header(read_rows(path), HEADINGS, required=("entity", "pattern"))
    if header is None:
        columns, rows = {"entity": 0, "pattern": 1}, dropwhile(lambda row: len(row.cells) == 1, rows)
    elif "count" not in columns and len(header.cells) > 2:
        raise InputError(f"{path}, line {header.line}: no column is called count. Rename one, or keep only two.")
    width = len(header.cells) if header else 0
    for row in rows:
        if not width:
            if {"entity", "pattern"} & set(map(normalize_heading, row.cells)):
                raise InputError(f"{path}, line {row.line}: the header needs the columns entity and pattern.")
            width = min(len(row.cells), 3)
            columns |= {"count": 2} if width == 3 else {}
        entity, pattern = (normalize_text(row.get_cell(columns[name])) for name in ("entity", "pattern"))
        if len(row.cells) == width and not (entity and pattern):
            read_report.skip_row(row.line, "the entity or the pattern is blank")
            continue
        if not (entity and pattern) or len(row.cells) > width:
            raise InputError(f"{path}, line {row.line}: expected an entity, a pattern and a count, found {row.cells}.")
        count_text = row.get_cell(columns["count"]) if "count" in columns else "1"
        count = float(fold_name(count_text).replace(",", ".")) if _COUNT.fullmatch(fold_name(count_text)) else None
        if count is None or not count.is_integer():
            raise InputError(
                f"{path}, line {row.line}: the count {count_text!r} is not a whole number in plain digits."
            )
        yield entity, pattern, int(count)
    names = list(map(repr, header.cells)) if header else [f"column {column + 1}" for column in range(width)]
    read_report.describe("a table of counts", names, **{role: [names[column]] for role, column in columns.items()})


def _build_benchmark(built: GraphBuildResult, labelled: Iterable[SeedEntry], seeds: list[SeedEntry] | None) -> Dataset:
    graph, finder = built.graph, EntityFinder(built.graph)
    labels: dict[str, set[str]] = defaultdict(set)
    missing_names = set()
    for category, name, _ in labelled:
        if (entity := finder.find(name)) is None:
            missing_names.add(name)
        else:
            labels[category].add(graph.entities[entity])
    if missing_names:
        note = f"{len(missing_names):,} labelled entities, such as {min(missing_names)!r}, are not in the graph."
        built = built._replace(notes=(*built.notes, note))
    dataset = build_labelled_benchmark(
        built, labels, dict(zip(graph.entities, graph.frequencies.tolist(), strict=True))
    )
    if seeds is None:
        return dataset
    return replace(dataset, seed_entities=find_seed_entities(seeds, graph, labels), notes=built.notes)
