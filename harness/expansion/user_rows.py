"""Combines the seed list with the lexicon that a round replaces."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.expansion.lexicon_files import read_lexicon
from harness.expansion.options import ExpandOptions
from harness.expansion.rows import LexiconRow, merge_rows
from harness_datasets.readers.name_matching import fold_name
from harness_datasets.readers.read_report import NoteCallback
from harness_datasets.readers.review_marks import ReviewMark
from harness_datasets.readers.seed_lists import read_seed_list
from harness_datasets.support.errors import InputError


def read_user_rows(options: ExpandOptions, log: NoteCallback = lambda line: None) -> list[LexiconRow]:
    """Return the seed entities and the edited rows of `options.seeds` and `options.out`, merged."""
    seeds = _read_seed_rows(options.seeds, log)
    rows = merge_rows([*seeds, *_drop_removed_seeds(read_output_lexicon(options), seeds, options.seeds, log)])
    seed_rows: dict[str, LexiconRow] = {}
    for row in rows:
        if row.verdict == ReviewMark.SEED and (first := seed_rows.setdefault(row.key[1], row)) is not row:
            raise _make_category_conflict_error(row, first)
    if not any(row.is_member for row in rows):
        raise InputError(f"{options.seeds} has no seed entity and no accepted row.")
    return rows


def read_output_lexicon(options: ExpandOptions) -> list[LexiconRow]:
    """Return the rows of `options.out` that must be kept. Raise InputError if the file is no lexicon."""
    path = options.out
    if path is None or not path.exists() or (path.is_file() and not path.stat().st_size):
        return []
    rows = read_lexicon(path)
    if rows is None:
        raise InputError(f"--out {path} exists and is no lexicon, so it is not replaced. Name another file.")
    if not options.iterations and _is_unedited_export(rows, read_lexicon(options.seeds) or []):
        return []
    return [row if row.is_edited or row.is_generated else replace(row, mark="?") for row in rows]


def _is_unedited_export(rows: list[LexiconRow], source_rows: list[LexiconRow]) -> bool:
    """Return whether `rows` are a final list with no edit of its own, which the lexicon `source_rows` may replace."""
    source_keys = {row.key for row in source_rows}
    source_notes = {(row.key, note) for row in source_rows for note in row.notes.values()}
    return any(row.original for row in source_rows) and all(
        row.mark in ("seed", "accepted")
        and row.original is None
        and (row.mention_count or row.key in source_keys)
        and all((row.key, note) in source_notes for note in row.notes.values() if note)
        for row in rows
    )


def _read_seed_rows(path: Path, log: NoteCallback) -> list[LexiconRow]:
    rows = read_lexicon(path) or []
    if any(row.is_member or row.is_generated for row in rows) or (rows and all(row.mark for row in rows)):
        return rows
    # In a seed list with no accepted row, the unmarked rows are the seed entities.
    return [row for row in rows if row.mark] + [
        LexiconRow(category, entity, "seed", iteration=0, source_location=location)
        for category, entity, location in read_seed_list(path, log)
    ]


def _drop_removed_seeds(
    lexicon: list[LexiconRow], seeds: list[LexiconRow], seed_path: Path, log: NoteCallback
) -> Iterator[LexiconRow]:
    """Yield the rows of `lexicon`, without unedited copies of entries that are no longer in `seeds`."""
    seeds_by_key, seeds_by_entity = {row.key: row for row in seeds}, {row.key[1]: row for row in seeds if row.is_member}
    lexicon_keys = {row.key for row in lexicon}
    absent_entities = [row.key[1] for row in seeds if row.is_member and row.key not in lexicon_keys]
    unlisted_categories = {row.key[0] for row in lexicon if row.is_edited and not row.is_from_seed_list}
    unlisted_categories -= {row.key[0] for row in seeds}
    for row in lexicon:
        listed, original = seeds_by_key.get(row.key), row.original
        if original and original.is_member and original.key in seeds_by_key and original.key not in lexicon_keys:
            log(f"Warning: {original.entity!r} was overwritten in the lexicon, but stays while {seed_path} lists it.")
        if row.verdict != ReviewMark.SEED:
            yield row
        elif listed:
            is_copy = row.is_from_seed_list or row.entity == listed.entity
            yield replace(row, entity=listed.entity, iteration=listed.iteration) if is_copy else row
        elif row.key[0] in unlisted_categories and row.key[1] in seeds_by_entity:
            raise _make_category_conflict_error(row, seeds_by_entity[row.key[1]])
        elif not row.is_from_seed_list or any(row.notes.values()):
            yield row
        elif row.original is None and any(entity in fold_name(row.example) for entity in absent_entities):
            yield replace(row, iteration=None)  # It has no backup, but its example shows that it replaced a seed row.
        else:
            log(f"Removed {row.entity!r} from {row.category}, because {seed_path} no longer lists it there.")


def _make_category_conflict_error(row: LexiconRow, other: LexiconRow) -> InputError:
    return InputError(
        f"{row.source_location}: {row.entity!r} is listed under both {other.category} and {row.category}; see also "
        f"{other.source_location}. Keep one. To rename a category, rename it in the seed list and in the lexicon."
    )
