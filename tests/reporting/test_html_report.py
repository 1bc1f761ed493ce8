import csv
import html
import io
import json
import re
import shutil
import subprocess

import pytest

import harness
from harness.reporting.latex import escape_latex
from records.factories import make_small_task, store_yields

SPECIAL_NAMES = ["<b>", "=1+1", "A&B_50%", "[bold]", "$x^{$", "北京", "a|b*\\", "x\x1b[2J"]
DATASET = "../[red]<i>50%_$"


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    result_directory = tmp_path_factory.mktemp("awkward")
    task, gold = make_small_task(["!1", "!2", *SPECIAL_NAMES], ("=A&B_50%$^{$", "[bold]<b>北京|"), iterations=5)
    last = [(entity, 0, entity // 2) for entity in range(2, 10)]
    for repeat in range(3):
        fields = {"dataset": DATASET, "caveat": "labels are derived", "repeat": repeat}
        store_yields(
            result_directory, task, gold, [[(9, 0, 1)], last + [(5, 1, 1)] * (repeat > 0)], method="gan", **fields
        )
        store_yields(result_directory, task, gold, [last[:1]], method="gan-no-refine", **fields)
    harness.report(result_directory)
    return result_directory


def test_figures_are_written_inside_report_directory(result_directory):
    files = {path.name: path.read_bytes() for path in (result_directory / "report" / "figures").iterdir()}
    assert files.pop("captions.tex").count(b"labels are derived") == 7
    kinds = ("precision", "training", "correct-words", "category-words", "categories", "significance", "cost")
    assert set(files) == {
        f"red-i-50-_-5-iterations-of-2-picks-{kind}.{suffix}" for kind in kinds for suffix in ("png", "pdf")
    }
    assert all(content.startswith((b"%PDF", b"\x89PNG")) for content in files.values())


def test_page_is_self_contained_and_marks_wrong_picks(result_directory):
    page = (result_directory / "report" / "report.html").read_text()
    assert {link[:10] for link in re.findall(r'src="([^"]*)', page)} == {"data:image"}
    assert all(link.startswith("#") for link in re.findall(r'href="([^"]*)', page))
    assert not re.search("<b>|<i>|<script", page)
    struck = {html.unescape(text) for text in re.findall("<s>(.*?)</s>", page)} - {"struck out"}
    assert struck == set(make_small_task(["!1", "!2", *SPECIAL_NAMES])[0].graph.entities[5:])
    assert all(entity in html.unescape(page) for entity in SPECIAL_NAMES)
    assert "labels are derived" in page


def test_ablation_table_compares_variant_with_parent(result_directory):
    # Of 20 slots, the whole method has 3, 4 and 4 right, and the variant 1.
    assert (
        r"{gan-no-refine} & {100.0$\pm$0.0} & {5.0$\pm$0.0} & {3} & {-13.3}"
        in (result_directory / "report/ablation.tex").read_text()
    )


def test_names_are_escaped_in_every_format(command, result_directory):
    def format_table(output_format):
        return command("leaderboard", result_directory, "--per-category", "--format", output_format)

    assert all(text in format_table("rich") for text in (DATASET, "[bold]<b>北京|"))
    assert json.loads(format_table("json"))[0]["category"] == "=A&B_50%$^{$"
    assert next(csv.DictReader(io.StringIO(format_table("csv"))))["category"] == "'=A&B_50%$^{$"
    assert r"\[bold\]\<b\>北京\|" in format_table("markdown")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["", r"\usepackage{booktabs,graphicx}"])
def test_the_latex_compiles(result_directory, tmp_path, packages):
    tables = "".join(path.read_text() for path in (result_directory / "report").glob("*.tex"))
    if packages:
        shutil.copytree(result_directory / "report" / "figures", tmp_path / "figures")
        tables += (tmp_path / "figures" / "captions.tex").read_text()
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}{tables}\end{{document}}"
    )
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert process.returncode == 0, process.stdout.decode(errors="replace")


def test_latex_makes_no_ligature_of_a_users_text():
    assert escape_latex("--seed-entities, a–b, why?`") == "-{}-seed-entities, a--b, why?{}`"


def test_control_characters_in_labels_reach_no_warning(tmp_path, recwarn):
    task, gold = make_small_task(categories=("X\x1b[31m", "Y\x07"))
    store_yields(tmp_path, task, gold, [[(2, 0, 1)]], overrides={"prompt": "\x1b]0;title"})
    harness.report(tmp_path)
    assert [str(warning.message) for warning in recwarn if "Glyph" in str(warning.message)] == []


def test_control_characters_in_an_error_message_are_escaped(cli, tmp_path):
    store_yields(tmp_path, *make_small_task(), [[(2, 0, 1)]], dataset="toy\x1b[2J")
    status, _, error_output = cli("leaderboard", tmp_path, "-d", "other")
    assert status == 2 and r"toy\x1b[2J" in error_output


def test_details_state_their_repeat_limit_and_scores_use_every_repeat(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.reporting.html_report.MAX_DETAILED_REPEATS", 1)
    monkeypatch.setattr("harness.reporting.html_report.plot_figures", lambda *arguments: ())
    for repeat, entity in enumerate((2, 6)):  # A correct pick, then a wrong one.
        store_yields(tmp_path, *make_small_task(), [[(entity, 0, 1)]], repeat=repeat)
    directory = harness.report(tmp_path).parent
    assert r"50.0$\pm$70.7" in (directory / "leaderboard.tex").read_text()
    categories = (directory / "categories.tex").read_text()
    assert "{a} & {100.0}" in categories and "first 1 repeats" in categories
