"""Builds the HTML report and writes its figures and tables."""

import base64
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from harness.analysis.error_analysis import build_confusion_rows, build_drift_rows
from harness.analysis.grouping import LeaderboardSet, Names, resolve_row_name, split_names
from harness.analysis.leaderboard import Leaderboard
from harness.analysis.pick_metrics import EntryPicks, build_category_rows, load_entry_picks
from harness.analysis.rows import ColumnOptions, build_leaderboard_rows
from harness.analysis.sweeps import Sweep
from harness.analysis.trials import build_cost_rows
from harness.analysis.variance import build_variance_rows
from harness.reporting import category_tables, curves, latex, overall_tables, tables
from harness.reporting.ablation import build_ablation_table, list_ablation_pairs
from harness.reporting.display_names import DisplayNames
from harness.reporting.figures import plot_figures
from harness.reporting.formats import format_csv
from harness.reporting.loading import Results
from harness.reporting.series import SeriesRegistry
from harness.reporting.style import render_figure, use_figure_style
from harness.reporting.summary import build_summary_table
from harness.reporting.text_table import TextTable
from harness_datasets.support.errors import InputError
from harness_datasets.support.files import atomic_write

MAX_DETAILED_REPEATS = 100
"""The repeats of a row whose picks and logs are read. Each is a file, so 10,000 would take ten seconds."""

Expansions = dict[str, dict[int, dict[str, list[tuple[str, bool]]]]]
"""Category, then iteration, then entry name, to each pick and whether it is correct."""


class Image(NamedTuple):
    file: str
    """The file name without its suffix."""
    caption: str
    png: str
    """Base64-encoded."""


@dataclass(frozen=True)
class Section:
    """The part of the page for one leaderboard or sweep."""

    title: str
    slug: str
    rankings: list[TextTable]
    categories: list[TextTable] = field(default_factory=list)
    errors: list[TextTable] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    expansions: Expansions = field(default_factory=dict)


def write_report(
    results: Results,
    leaderboard_set: LeaderboardSet,
    column_options: ColumnOptions,
    output_directory: Path,
    panel: Names,
    renames: Mapping[str, str],
) -> Path:
    """Write the report to `output_directory` and return the path of its page.

    `panel` names the methods that also share one figure, and `renames` maps names to their displayed text.
    """
    leaderboards = leaderboard_set.leaderboards
    names = DisplayNames(leaderboards, renames)
    panel_methods = [resolve_row_name(name, leaderboards) for name in split_names(panel, separator=",")]
    writer = _SectionWriter(results, column_options, names, panel_methods, output_directory)
    with use_figure_style():
        sections = [*map(writer.write_sweep, leaderboard_set.sweeps), *map(writer.write_leaderboard, leaderboards)]
    images = [image for section in sections for image in section.images]
    captions = (latex.format_figure(f"figures/{image.file}.pdf", image.caption, image.file) for image in images)
    _write_file(output_directory / "figures" / "captions.tex", "\n".join(["% Needs graphicx.", *captions]).encode())

    has_scores = any(leaderboard.ranked and not leaderboard.is_older for leaderboard in leaderboards)
    summary = [build_summary_table(leaderboards, column_options, names)] if has_scores else []
    ablation_pairs = list_ablation_pairs(leaderboards)
    ablation = [build_ablation_table(ablation_pairs, column_options, names)] if ablation_pairs else []
    variance = overall_tables.build_variance_table(build_variance_rows(leaderboards))
    cost = overall_tables.build_cost_table(build_cost_rows(leaderboards))
    latex_files = {
        "summary": summary,
        "leaderboard": tables.build_document_tables(leaderboard_set, column_options),
        "ablation": ablation,
        "categories": [table for section in sections for table in section.categories],
        "variance": [variance] if variance.rows else [],
        "cost": [cost],
    }
    legend = tables.format_legend(leaderboards, lettered=True)
    for name, file_tables in latex_files.items():
        if file_tables:
            _write_file(output_directory / f"{name}.tex", latex.format_latex(file_tables, legend).encode())
        else:  # Remove the stale file of an earlier report.
            (output_directory / f"{name}.tex").unlink(missing_ok=True)
    rows = build_leaderboard_rows(leaderboards, column_options)
    _write_file(output_directory / "leaderboard.csv", format_csv(rows).encode())

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.reporting", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    overall = summary + overall_tables.build_mean_rank_tables(leaderboards) if len(leaderboards) > 1 else []
    page = templates.get_template("page.html").render(
        sections=sections,
        overall=overall + ablation,
        appendix=[variance, cost],
        notes=[tables.format_legend(leaderboards), leaderboard_set.hidden_note],
    )
    _write_file(output_directory / "report.html", page.encode())
    return output_directory / "report.html"


class _SectionWriter:
    """Writes the figures of each leaderboard or sweep, and returns its section of the page."""

    def __init__(
        self,
        results: Results,
        column_options: ColumnOptions,
        names: DisplayNames,
        panel_methods: Sequence[str],
        output_directory: Path,
    ) -> None:
        self._results, self._column_options, self._names = results, column_options, names
        self._panel_methods, self._figure_directory = panel_methods, output_directory / "figures"
        self._registry = SeriesRegistry(results.records + results.reference_records, names)
        self._slugs: list[str] = []

    def write_sweep(self, sweep: Sweep) -> Section:
        table = tables.build_sweep_table(sweep)
        slug, caption = self._add_slug(table.title), " ".join([f"{table.title}, mean ± deviation.", *table.notes])
        image = self._write_figure(curves.plot_sweep_curves(sweep, self._registry), f"{slug}-sweep", caption)
        return Section(table.title, slug, [table], images=[image])

    def write_leaderboard(self, leaderboard: Leaderboard) -> Section:
        picks, options = load_entry_picks(leaderboard, self._results, MAX_DETAILED_REPEATS), self._column_options
        slug, title = self._add_slug(leaderboard.title), self._names.format_title(leaderboard)
        caveats, limit_notes = tables.list_caveats(leaderboard), []
        if any(len(entry.records) > MAX_DETAILED_REPEATS for entry in leaderboard.ranked):
            limit_notes.append(f"From each row's first {MAX_DETAILED_REPEATS} repeats.")
        images = []
        for plot in plot_figures(leaderboard, picks, options, self._panel_methods, self._registry):
            caption = [f"{title}: {plot.description}", *(limit_notes if plot.uses_picks else []), *caveats]
            images.append(self._write_figure(plot.figure, f"{slug}-{plot.name}", " ".join(caption)))
        category_rows = build_category_rows(leaderboard, picks, options)
        categories = category_tables.build_category_tables(leaderboard, category_rows, options)
        errors = category_tables.build_confusion_tables(leaderboard, build_confusion_rows(leaderboard, picks))
        errors += category_tables.build_drift_tables(leaderboard, build_drift_rows(leaderboard, picks))
        own_picks = [entry_picks for entry_picks in picks if not entry_picks.entry.is_reference]
        return Section(
            title=leaderboard.title,
            slug=slug,
            rankings=tables.build_leaderboard_tables(leaderboard, replace(options, recall=True)),
            categories=[replace(table, notes=limit_notes + table.notes) for table in categories],
            errors=[replace(table, notes=limit_notes + table.notes) for table in errors],
            images=images,
            names=[entry_picks.entry.name for entry_picks in own_picks],
            expansions=_collect_expansions(own_picks),
        )

    def _add_slug(self, title: str) -> str:
        """Return a new file name prefix and page anchor for `title`."""
        slug = re.sub(r"\W+", "-", title).strip("-").lower()[-60:] or "dataset"
        self._slugs.append(f"{slug}-{len(self._slugs) + 1}" if slug in self._slugs else slug)
        return self._slugs[-1]

    def _write_figure(self, figure: Figure, file: str, caption: str) -> Image:
        files = render_figure(figure)
        for suffix, content in files.items():
            _write_file(self._figure_directory / f"{file}.{suffix}", content)
        return Image(file, caption, base64.b64encode(files["png"]).decode())


def _collect_expansions(picks: Sequence[EntryPicks]) -> Expansions:
    """Return the picks of each entry's first repeat, and for queries those of each category's first query."""
    expansions: Expansions = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for entry_picks in picks:
        record = entry_picks.entry.records[0]
        table = entry_picks.results.read_picks(record.key)
        table = table.filter(table["final"])
        if record.setting.queries:
            table = table.filter(table["query"].to_numpy() == 1)
        columns = (table[name].to_pylist() for name in ("category", "iteration", "entity", "correct"))
        for category, iteration, entity, correct in zip(*columns, strict=True):
            seeds = f": {', '.join(record.seed_entities[f'{category} 1'])}" if record.setting.queries else ""
            expansions[category + seeds][iteration][entry_picks.entry.name].append((entity, correct))
    return expansions


def _write_file(path: Path, content: bytes) -> None:
    try:
        with atomic_write(path) as stream:
            stream.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another directory with --out.") from error
