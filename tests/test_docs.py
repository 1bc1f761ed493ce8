"""Checks that the manual matches the code."""

import re
from pathlib import Path

import pytest
import typer

from harness.cli import add_commands
from harness.cli.app import app
from harness_datasets.catalog import DATASET_REGISTRY
from harness_methods.registry import get_built_in_methods

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def find_names_in_tables(*pages, column=1):
    rows = (
        line.split("|") for page in pages for line in (ROOT / page).read_text().splitlines() if line.startswith("|")
    )
    return {name for row in rows for name in re.findall(r"`([\w-]+)", row[column])}


def test_readme_lists_exactly_the_registered_methods():
    table = (ROOT / "README.md").read_text().partition("## Methods")[2].partition("\n## ")[0]
    rows = "\n".join(line for line in table.splitlines() if line.startswith("|"))
    assert set(re.findall(r"`([\w-]+)`", rows)) == set(get_built_in_methods())


def test_every_dataset_is_documented():
    assert set(DATASET_REGISTRY) <= find_names_in_tables("docs/datasets.md")


def test_option_table_matches_run_command():
    add_commands()
    command = typer.main.get_command(app)
    options = {name for option in getattr(command, "commands", {"run": command})["run"].params for name in option.opts}
    assert {name for name in find_names_in_tables("docs/running.md") if name.startswith("-")} == options


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
