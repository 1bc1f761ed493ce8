"""Superseded rows, tested through real runs into one result directory."""

import json
import shutil
import subprocess

import pytest
import yaml

import harness
from harness.records.scoring import make_label_marks, overlaps_tuning_labels
from harness_datasets.dataset import Gold
from registry.test_serialization import NEGATIVE_SIGN_SCORE, PLUGIN, POSITIVE_SIGN_SCORE, write_plugin
from running.support import SMALL_DATASET


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_inline(methods="mine", datasets="synthetic", **options):
    return harness.run(methods, datasets, inline=True, quiet=True, **options)


def list_rows(*columns, **filters):
    frame = harness.leaderboard(**filters).round(1)
    return sorted(map(tuple, frame[list(columns or ("name", "score"))].values.tolist()))


def write_corpus(path, swapped=False):
    path.parent.mkdir(exist_ok=True)
    kinds = ["PER"] * 30 + ["LOC"] * 30
    tags = kinds[:15] + kinds[45:] + kinds[30:45] + kinds[15:30] if swapped else kinds
    path.write_text(
        "".join(f"by{kind} O\nname{n:02} B-{tag}\n\n" for n, (kind, tag) in enumerate(zip(kinds, tags, strict=True)))
    )
    return path


def test_reverted_edit_makes_first_version_current_again(tmp_path, command):
    for sign in (1, -1, 1):
        run_inline(["mine", "gmr"], plugins=[write_plugin(tmp_path, utils=f"SIGN = {sign}")])
    assert ("mine", POSITIVE_SIGN_SCORE) in list_rows() and len(list_rows()) == 2
    assert harness.compare("mine", "gmr")["score_a"].round(1).tolist() == [POSITIVE_SIGN_SCORE]
    assert "1 row is hidden" in command("leaderboard")
    assert ("mine (older code)", NEGATIVE_SIGN_SCORE) in list_rows(superseded=True)
    assert harness.compare("mine (older code)", "mine")["verdict"].tolist() == ["worse"]


def test_an_edit_supersedes_the_old_codes_rows_under_every_setting_and_dataset(tmp_path):
    file = write_plugin(tmp_path)
    run_inline(datasets=["synthetic", SMALL_DATASET], plugins=[file], overrides={"size": 2})
    run_inline(plugins=[write_plugin(tmp_path, utils="SIGN = -1")])
    assert list_rows() == [("mine", NEGATIVE_SIGN_SCORE)]
    assert harness.leaderboard().attrs["hidden"] == 2


def test_changed_default_supersedes_rows_that_do_not_override_it(tmp_path):
    two_field_plugin = PLUGIN.replace("size: int = 1", "size: int = 1\n    depth: int = 1")
    for size in (2, 3):
        run_inline(plugins=[write_plugin(tmp_path, two_field_plugin)], overrides={"size": size, "depth": size - 1})
    run_inline(plugins=[write_plugin(tmp_path, two_field_plugin.replace("config=Config()", "config=Config(depth=5)"))])
    assert [name for name, _ in list_rows()] == ["mine", "mine (depth=2, size=3)"]


def test_failing_version_supersedes_previous_version(tmp_path):
    for utils in ("SIGN = 1", "SIGN = None"):
        run_inline(plugins=[write_plugin(tmp_path, utils=utils)])
    assert list_rows("name", "n") == [("mine", 0)]


def test_a_restored_labels_file_is_current_again_for_every_method(tmp_path):
    first = run_inline("basilisk", write_corpus(tmp_path / "own.conll")).round(1).loc[0, "score"]
    run_inline(["basilisk", "gmr"], write_corpus(tmp_path / "own.conll", swapped=True))
    run_inline("basilisk", write_corpus(tmp_path / "own.conll"))
    assert list_rows("table", "name", "score") == [("own.conll", "basilisk", first)]


def test_tables_are_grouped_by_corpus_content_not_path(tmp_path, monkeypatch):
    run_inline("basilisk", write_corpus(tmp_path / "a" / "own.conll"))
    monkeypatch.chdir(tmp_path / "a")
    run_inline(["basilisk", "gmr"], "own.conll", out="../results")
    run_inline("gmr", write_corpus(tmp_path / "copy" / "own.conll"), out="../results")
    assert len(list(tmp_path.glob("results/records/*"))) == 2
    run_inline("gmr", write_corpus(tmp_path / "b" / "own.conll", swapped=True), out="../results")
    monkeypatch.chdir(tmp_path)
    assert list_rows("table", "name") == [
        ("own.conll (b/own.conll)", "gmr"),
        ("own.conll (copy/own.conll)", "basilisk"),
        ("own.conll (copy/own.conll)", "gmr"),
    ]
    assert len(list_rows(datasets="a/own.conll")) == 2


def test_two_seed_lists_of_one_name_are_both_current_until_one_is_edited(tmp_path):
    dataset = harness.load_dataset(SMALL_DATASET)
    for directory, count in (("a", 2), ("b", 3), ("b", 4)):
        names = {
            name: [dataset.graph.entities[e] for e in seeds[:count]] for name, seeds in dataset.seed_entities.items()
        }
        (tmp_path / directory).mkdir(exist_ok=True)
        (tmp_path / directory / "seeds.json").write_text(json.dumps(names))
        run_inline("gmr", SMALL_DATASET, seed_entities=f"{directory}/seeds.json")
    assert list_rows("table", "seed_count") == [
        (f"{SMALL_DATASET} (seeds from {directory}/seeds.json)", n) for directory, n in (("a", 2), ("b", 4))
    ]


def test_label_marks_match_corpus_subsets_but_not_other_corpora():
    whole = harness.load_dataset("synthetic:entities=3000")
    marks = make_label_marks(whole.graph, whole.gold)
    part = Gold({name: frozenset(sorted(members)[::5]) for name, members in whole.gold.members.items()})
    thinned = type(whole)(**vars(whole) | {"gold": part})
    assert (
        overlaps_tuning_labels(marks, whole)
        and overlaps_tuning_labels(marks, thinned)
        and overlaps_tuning_labels(make_label_marks(whole.graph, part), whole)
    )
    assert not overlaps_tuning_labels(marks, harness.load_dataset("synthetic:entities=3000,random_seed=1"))


def test_wikigold_label_marks_do_not_match_conll(real_data):
    for searched, other, expected in [
        ("wikigold", "conll", False),
        ("conll", "wikigold", False),
        ("conll", "conll:fraction=0.1", True),
    ]:
        dataset = harness.load_dataset(searched)
        assert (
            overlaps_tuning_labels(make_label_marks(dataset.graph, dataset.gold), harness.load_dataset(other))
            == expected
        )


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_results_store_command_and_commit_but_no_absolute_path(tmp_path, tmp_path_factory):
    repository = tmp_path_factory.mktemp("lab")
    file = write_plugin(
        repository,
        PLUGIN.replace("size: int = 1", "size: int = 1\n    model: str = ''").replace(
            "    links,", "    1 / config.size\n    print(__file__)\n    links,"
        ),
    )
    git = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *arguments], check=True)
    options = {"plugins": [file], "overrides": {"model": str(repository / "model")}}
    run_inline("mine", write_corpus(repository / "own.conll"), sweep={"size": "0,1"}, **options)
    tuning = harness.tune("mine", repository / "own.conll", plugins=[file], space={"size": [0]}, workers=1, quiet=True)
    assert harness.run(config=tuning.config_file, inline=True, quiet=True)["n"].tolist() == [1]
    assert yaml.safe_load(tuning.config_file.read_text())["plugins"][0].startswith("../")
    files = [path for path in (tmp_path / "results").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".parquet", ".py", ".txt", ".yaml"}
    for path in files:
        assert str(tmp_path.parent).encode() not in path.read_bytes(), path
    records = [json.loads(path.read_text()) for path in tmp_path.glob("results/records/*")]
    assert {record["commit"] for record in records} == {
        subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    }
    assert any(
        record["command"].startswith("harness run --method mine") and "--sweep size=0,1" in record["command"]
        for record in records
    )
