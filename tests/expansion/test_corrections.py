"""Tests that an edit to a lexicon is neither lost nor turned into a mark that the user did not mean."""

import csv

import pytest

from harness import InputError
from harness.expansion.lexicon_files import write_lexicon
from harness.expansion.options import ExpandOptions
from harness.expansion.rows import LexiconRow
from harness.expansion.user_rows import read_user_rows

SEEDS = "town: [Arles, Le Havre]\ntool: [mallet, rasp]"
MARKS = {
    "town": {"Arles": "seed", "Le Havre": "seed", "Ghent": "y", "market": "n", "Porto": "", "Turin": ""},
    "tool": {"mallet": "seed", "rasp": "seed", "chisel": "", "trowel": ""},
}
SHUFFLED = {"Porto": "chisel", "Turin": "Porto", "chisel": "Turin"}
UNCHANGED = {(category, name): mark for category in MARKS for name, mark in MARKS[category].items() if mark}


@pytest.fixture(params=["current", "format 2"])
def review(request, tmp_path, write):
    """Return a function that applies `edit` to each row of a lexicon, and returns the marks that a round reads."""
    path = tmp_path / "lexicon.csv"

    def read_marks(edit, seeds=SEEDS):
        rows = [
            LexiconRow(category, name, mark, iteration=0 if mark == "seed" else 1, example=f"See the {name} now.")
            for category in MARKS
            for name, mark in MARKS[category].items()
        ]
        write_lexicon(path, rows)
        cells = list(csv.DictReader(path.read_text().splitlines()))
        if request.param == "format 2":  # Only suggestions had a backup.
            cells = [row | {"suggested_as": ""} if row["mark"] else row for row in cells]
        cells = [row | (edit(row) or {}) for row in cells]
        with path.open("w", newline="") as stream:
            writer = csv.DictWriter(stream, list({key: None for row in cells for key in row}))
            writer.writeheader()
            writer.writerows(cells)
        options = ExpandOptions(corpus="unread.txt", seeds=write("seeds.yaml", seeds) if seeds else path, out=path)
        return {(row.category, row.entity): row.mark for row in read_user_rows(options)}

    return read_marks


def edit_row(name, **cells):
    return lambda row: row["entity"] == name and cells


def rename_categories(**new_names):
    return lambda row: {"category": new_names.get(row["category"], row["category"])}


@pytest.mark.parametrize("name", ["Bergen", "Havre", "Porto"])
def test_term_typed_over_seed_row_is_kept(review, name):
    assert review(edit_row("Le Havre", entity=name)) == UNCHANGED | {("town", name): "seed"}


def test_unedited_seed_row_is_removed_with_its_list_entry(review):
    assert ("tool", "rasp") not in review(lambda row: None, SEEDS.replace(", rasp", ""))


def test_question_mark_on_seed_row_overrides_seed_list(review):
    assert review(edit_row("rasp", mark="?")) == UNCHANGED | {("tool", "rasp"): "?"}


def test_respelt_suggestion_is_kept_without_verdict(review):
    assert review(edit_row("chisel", entity="Chisel")) == UNCHANGED | {("tool", "Chisel"): "?"}


def test_term_typed_over_suggestion_without_backup_is_accepted(review):
    assert review(edit_row("chisel", entity="awl", suggested_as="")) == UNCHANGED | {("tool", "awl"): "accepted"}


@pytest.mark.parametrize("new_name", ["city", "tool"])
def test_renaming_or_merging_category_changes_no_mark(review, new_name):
    expected = {(category.replace("town", new_name), name): mark for (category, name), mark in UNCHANGED.items()}
    assert review(rename_categories(town=new_name), seeds=None) == expected
    assert review(rename_categories(town=new_name), f"{new_name}: [Arles]\ntool: [rasp]").items() <= expected.items()


def test_moving_every_suggestion_is_no_rename(review):
    marks = review(lambda row: row["entity"] in ("chisel", "trowel") and {"category": "town"})
    assert (marks["town", "chisel"], marks["tool", "chisel"]) == ("accepted", "rejected")


@pytest.mark.parametrize(
    ("edit", "seeds", "message"),
    [
        (rename_categories(town="city"), SEEDS, "both town and city"),
        (lambda row: None, SEEDS.replace("town", "city"), "both city and town"),
        (edit_row("Arles", category="tool"), SEEDS, "both town and tool"),
        (edit_row("Porto", rank="y"), SEEDS, "line 6: 'y' is in the rank column"),
        (edit_row("Porto", Ann="no"), SEEDS, "'Ann' may hold marks"),
        (edit_row("Ghent", status="reject"), SEEDS, "line 4: the row is marked both 'y' and 'reject'"),
        (lambda row: {"entity": SHUFFLED.get(row["entity"], row["entity"])}, SEEDS, "sort whole rows"),
    ],
)
def test_ambiguous_edit_raises_input_error(review, edit, seeds, message):
    with pytest.raises(InputError, match=message):
        review(edit, seeds)


def test_mark_in_second_mark_column_is_read(review):
    assert review(edit_row("Porto", answer="reject")) == UNCHANGED | {("town", "Porto"): "reject"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("s.csv", "category,entity,answer\na,x,\na,y,reject\n", {"x": "seed", "y": "reject"}),
        ("s.csv", "category,entity,mark,iteration\na,x,,1\na,y,,\n", {"y": "accepted"}),
        (
            "s.jsonl",
            '{"category": "a", "entity": "x", "mark": "seed", "iteration": 0}\n{"category": "a", "entity": "y"}',
            {"x": "seed", "y": "accepted"},
        ),
    ],
)
def test_unmarked_rows_of_seed_file(write, name, content, expected):
    rows = read_user_rows(ExpandOptions(corpus="unread.txt", seeds=write(name, content)))
    assert {row.entity: row.mark for row in rows} == expected
