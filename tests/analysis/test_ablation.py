"""An ablation compares one version of the code, on one set of draws."""

from dataclasses import replace

import pytest

import harness
from harness.analysis.grouping import build_leaderboards
from harness.analysis.rows import ColumnOptions
from harness.registry.plugins import find_method
from harness.reporting.ablation import build_ablation_table, list_ablation_pairs
from harness.reporting.display_names import DisplayNames
from records.factories import make_records, make_spec, store_records
from running.support import SMALL_DATASET

PLUGIN = """
from dataclasses import dataclass
import harness

@dataclass(frozen=True)
class Config:
    part: bool = True

def expand(task, config, runtime):
    lexicon = harness.Lexicon(task)
    lexicon.promote({sign} * runtime.rng.random(lexicon.members.shape))
    yield lexicon.picks

METHODS = [
    harness.Method(name="mine", summary="", expand=expand, config=Config()),
    harness.Method(name="mine-no-part", summary="", expand=expand, config=Config(part=False)),
]
"""
MISMATCH_NOTE = "mine was edited after mine-no-part last ran"


@pytest.fixture
def run_and_list_rows(tmp_path):
    def run_methods(methods, **options):
        harness.run(
            methods, SMALL_DATASET, out=tmp_path / "out", repeats=2, iterations=1, inline=True, quiet=True, **options
        )
        return sorted(harness.leaderboard(tmp_path / "out")["name"])

    return run_methods


@pytest.mark.parametrize("first_methods", ["mine,mine-no-part", "mine-no-part"])
def test_an_edit_supersedes_a_variant_that_was_not_run_again(
    run_and_list_rows, write, command, tmp_path, first_methods
):
    run_and_list_rows(first_methods, plugins=[write("mine.py", PLUGIN.format(sign=1))])
    assert run_and_list_rows("mine", plugins=[write("mine.py", PLUGIN.format(sign=-1))]) == ["mine"]
    assert "mine-no-part (older code)" in command("leaderboard", tmp_path / "out", "--superseded")
    assert run_and_list_rows("mine", plugins=[write("mine.py", PLUGIN.format(sign=1))]) == ["mine", "mine-no-part"]
    assert "was edited" not in command("leaderboard", tmp_path / "out")


def test_an_edit_that_leaves_the_variant_unchanged_keeps_it_unmarked(run_and_list_rows, write, command, tmp_path):
    run_and_list_rows("mine,mine-no-part", plugins=[write("mine.py", PLUGIN.format(sign=1))])
    edited = PLUGIN.format(sign=1).replace("expand=expand", "expand=lambda *arguments: expand(*arguments)", 1)
    assert run_and_list_rows("mine", plugins=[write("mine.py", edited)]) == ["mine", "mine-no-part"]
    assert "was edited" not in command("leaderboard", tmp_path / "out")


def test_a_variant_whose_code_was_not_loaded_is_marked_until_both_run(run_and_list_rows, write, command, tmp_path):
    def load_methods(sign):
        parent = find_method("mine", [write("mine.py", PLUGIN.format(sign=sign))])
        return [parent, replace(parent, name="mine-no-part")]

    run_and_list_rows(load_methods(1))
    run_and_list_rows(load_methods(-1)[:1])
    for arguments in (["leaderboard"], ["leaderboard", "--summary"], ["compare", "mine", "mine-no-part"]):
        assert MISMATCH_NOTE in command(*arguments, tmp_path / "out")
    assert MISMATCH_NOTE in (harness.report(tmp_path / "out").parent / "ablation.tex").read_text()
    run_and_list_rows(load_methods(-1))
    assert "was edited" not in command("leaderboard", tmp_path / "out")


def test_ablation_scores_use_only_shared_draws(command, tmp_path):
    scores = {"mine": (70, 80, 90, 100), "mine-no-a": (69, 77, 88, 98), "mine-no-b": (60, 72)}
    trial_records = [
        record for name in scores for record in make_records(make_spec(name, seed_entities="random"), *scores[name])
    ]
    leaderboards = build_leaderboards(trial_records).leaderboards
    table = build_ablation_table(list_ablation_pairs(leaderboards), ColumnOptions(), DisplayNames(leaderboards, {}))
    assert [[row[0], *row[4:7]] for row in table.rows] == [
        ["mine", "85.0±12.9", "4", "–"],
        ["mine-no-a", "83.0±12.7", "4", "-2.0"],
        ["mine", "75.0±7.1", "2", "–"],
        ["mine-no-b", "66.0±8.5", "2", "-9.0"],
    ]
    comparison = harness.compare("mine-no-b", "mine", store_records(tmp_path, trial_records))
    assert comparison[["score_a", "score_b", "difference"]].values.tolist() == [[66, 75, -9]]
    assert "gaps and marks over those that it shares" in command("leaderboard", tmp_path)
