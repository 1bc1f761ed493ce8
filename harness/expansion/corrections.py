"""Interprets edits to a lexicon's category and entity cells, by comparing each row with the row as it was written."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.expansion.rows import LexiconRow
from harness_datasets.readers.name_matching import fold_name
from harness_datasets.support.errors import InputError

MAX_EXCHANGED_ENTITIES = 2
"""If more rows than this hold one another's entities, the column was sorted without the others."""


def apply_corrections(rows: Sequence[LexiconRow]) -> Iterator[LexiconRow]:
    """Yield `rows` with the marks that their edits imply.

    An overwritten suggestion becomes a rejected row, and its replacement an accepted one. An overwritten seed or
    accepted row is replaced, and an overwritten rejected row is kept. Renaming a category changes no mark.
    """
    rows = list(_apply_category_renames(rows))
    current_keys, original_keys = {row.key for row in rows}, {row.original.key for row in rows if row.original}
    _check_column_alignment(rows, original_keys)
    examples = "\n".join(fold_name(row.example) for row in rows)
    has_examples = bool(examples.strip())
    for row in rows:
        original = row.original
        if original is None:
            # The row was added, or its file has no backups. Every row that was written has its entity in its example.
            is_unseen = row.key[1] not in fold_name(row.example) and row.key[1] not in examples
            is_typed = has_examples and is_unseen and row.mention_count != 0
            yield _mark_as_typed(row, "accepted") if is_typed and not row.is_rejected else row
        elif original.key == row.key:
            yield row if original.entity == row.entity else _mark_as_typed(row, "?")  # Only the spelling changed.
        elif original.key in current_keys and row.key in original_keys:
            yield row  # The backup column was left out of a sort.
        else:
            if original.key not in current_keys and not original.is_member:
                yield original if original.is_rejected else replace(original, mark="rejected")
            yield _mark_as_typed(row, "accepted")


def _mark_as_typed(row: LexiconRow, default_mark: str) -> LexiconRow:
    mark = row.mark or default_mark
    return replace(row, mark=mark, score=None, iteration=None, patterns=(), example="", mention_count=None)


def _apply_category_renames(rows: Sequence[LexiconRow]) -> Iterator[LexiconRow]:
    """Yield `rows` with renamed categories updated in `original`. A category is renamed if all its members moved."""
    destinations, retained = defaultdict[str, Counter[str]](Counter), set[str]()
    for row in rows:
        if row.original and row.original.key[1] == row.key[1] and row.original.key[0] != row.key[0]:
            destinations[row.original.key[0]][row.category] += 1
        elif row.is_member:
            retained.add(row.key[0])
    new_names = {key: counts.most_common(1)[0][0] for key, counts in destinations.items() if key not in retained}
    for row in rows:
        if row.original and (new_name := new_names.get(row.original.key[0])) and row.key[0] != row.original.key[0]:
            iteration = None if row.is_from_seed_list else row.iteration
            row = replace(row, original=replace(row.original, category=new_name), iteration=iteration)
        yield row


def _check_column_alignment(rows: Sequence[LexiconRow], original_keys: set[tuple[str, str]]) -> None:
    """Raise InputError if the entity column was sorted alone, which would give each mark to another entity."""
    entities, original_entities = {row.key[1] for row in rows}, {entity for _, entity in original_keys}
    misaligned = [
        row
        for row in rows
        if row.original
        and row.key[1] != row.original.key[1]
        and row.key[1] in original_entities
        and row.original.key[1] in entities
        and row.key[1] not in fold_name(row.example)
        and row.original.key[1] in fold_name(row.example)
    ]
    if len(misaligned) > MAX_EXCHANGED_ENTITIES:
        raise InputError(
            f"{misaligned[0].source_location}: {misaligned[0].entity!r} and {len(misaligned) - 1:,} more entities are "
            "in other entities' rows, as after a sort of some columns only. Undo it, and sort whole rows."
        )
