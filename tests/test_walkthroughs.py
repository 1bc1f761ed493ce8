"""Runs the manual's examples."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from running.support import ROOT, SMALL_DATASET, run_command

DOCS = ROOT / "docs"


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


def run_commands(block):
    results = [run_command(*shlex.split(line)[1:]) for line in block.splitlines()]
    output = "".join(result.stdout + result.stderr for result in results)
    assert not any(result.returncode for result in results), output
    return output


def test_method_walkthrough_runs_from_plugin_to_loaded_weights(capsys):
    """It runs on a smaller dataset than the page's, since a network's figures depend on the processor anyway."""

    def read_reduced_blocks(language):
        blocks = read_code_blocks("walkthrough-method.md", language)
        return [
            block.replace("wordnet", SMALL_DATASET).replace("--repeats 5", "--repeats 2 --inline") for block in blocks
        ]

    short_schedule = {
        "encoder_steps": 2,
        "decoder_steps": 2,
        "warm_up_steps": 1,
        "epochs": 1,
        "steps_per_epoch": 1,
        "rounds": 2,
    }
    plugin, release = read_reduced_blocks("python")
    Path("sage_gan.py").write_text(f"{plugin}METHODS = [replace(METHODS[0], quick={short_schedule})]\n")
    check, comparison, drift, latex = map(run_commands, read_reduced_blocks("sh"))
    assert read_reduced_blocks("text")[0] in check
    assert re.search(r" +sage-gan \(quick\) +V ", comparison)
    assert "Drift" in drift and "{Ours} & " in latex
    assert "sage-gan" in Path("results/report/report.html").read_text()
    exec(release, {})
    assert capsys.readouterr().out == "True\n"


def test_minimal_method_example_runs():
    Path("chance.py").write_text(read_code_blocks("own-method.md", "python")[0])
    run_commands(read_code_blocks("own-method.md", "sh")[0])
    (row,) = json.loads(run_command("leaderboard", "--format", "json").stdout)
    assert (row["n"], row["filled"]) == (3, 1) and row["score"] < 15


def test_lexicon_walkthrough_runs_offline(tmp_path, monkeypatch, capsys):
    Path("vectors.txt").write_text("onion 1 0\nsieve 0 1\n")
    monkeypatch.setenv("HARNESS_GLOVE", "vectors.txt")
    shutil.copytree(DOCS / "examples", tmp_path, dirs_exist_ok=True)
    assert read_code_blocks("walkthrough-lexicon.md", "yaml") == [Path("seeds.yaml").read_text()]
    first, second, explain, export = read_code_blocks("walkthrough-lexicon.md", "sh")

    output = run_commands(first)
    assert all(line in output for line in read_code_blocks("walkthrough-lexicon.md", "text")[0].splitlines()[:3])
    rows = list(csv.DictReader(Path("lexicon.csv").read_text("utf-8-sig").splitlines()))
    assert "slotted spoon" in [row["entity"] for row in rows if row["category"] == "utensil"]
    with Path("lexicon.csv").open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(row | {"mark": row["mark"] or "y"} for row in rows)

    assert re.search(r"utensil \(5 seed, \d+ accepted, \d+ new, exhausted\)", run_commands(second))
    assert "'pestle and mortar' is in the corpus once" in run_commands(explain)
    run_commands(export)
    exec(read_code_blocks("walkthrough-lexicon.md", "python")[0], {})
    assert capsys.readouterr().out == read_code_blocks("walkthrough-lexicon.md", "text")[-1]
