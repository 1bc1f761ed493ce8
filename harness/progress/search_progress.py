"""A search as a live table, or as plain lines when output is piped, and its summary."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from harness.analysis.rows import build_comparison_row
from harness.options import RunOptions
from harness.records.locations import Location
from harness.records.record import Status
from harness.records.tuned_values import FLOAT_FORMAT
from harness.reporting.tables import build_comparison_table
from harness.reporting.terminal import TableView
from harness.reporting.text_table import BLANK, TextTable, format_duration
from harness.running.observer import Observer
from harness.tuning.journal import RUNNING, STOPPED_EARLY, Candidate
from harness.tuning.search import Search, SearchResult
from harness_datasets.support.terminal import escape_for_terminal

SUMMARY_ROWS = 10


def run_searches(searches: Sequence[Search], quiet: bool = False) -> list[SearchResult]:
    """Run `searches` in sequence, and return their results. After Ctrl-C, the remaining ones have an empty result."""
    results: list[SearchResult] = []
    for search in searches:
        if results and results[-1].is_interrupted:
            results.append(SearchResult(is_interrupted=True))
        else:
            results.append(search.run(Observer()) if quiet else _show_search(search))
    if not quiet and (config_files := [result.config_file for result in results if result.config_file]):
        command = _format_run_command(config_files, searches[0].options.out)
        print(escape_for_terminal(f"Use {'it' if len(config_files) == 1 else 'them'} with: {command}"))
    return results


def _show_search(search: Search) -> SearchResult:
    console = Console()

    def log(text: str, style: str = "") -> None:
        console.print(Text(escape_for_terminal(text), style), soft_wrap=True)

    class SearchObserver(Observer):
        def on_notice(self, text: str) -> None:
            log(text)

        def on_candidate_update(self, candidate: Candidate) -> None:
            if candidate.has_failed:
                log(f"Config {candidate.number} failed, {candidate.state}: {candidate.message}", "red")
            elif candidate.is_finished and not console.is_interactive:
                score, config = _format_score(candidate), _format_config(candidate)
                log(f"Config {candidate.number} {candidate.state} at {score}: {config}")

    def render_live_table() -> RenderableType:
        running = [candidate for candidate in search.journal.candidates if candidate.state == RUNNING]
        return TableView(
            [
                _build_candidate_table(
                    search, (running + _sort_ended_candidates(search))[: max((console.height - 8) // 2, 3)]
                )
            ]
        )

    finished_count = sum(candidate.is_finished for candidate in search.journal.candidates)
    log(
        f"Tuning {search.method.name} on {', '.join(search.datasets)}: "
        f"the default and {search.sampler.candidate_count - 1} other configs"
        f"{f', {finished_count} already tried' if finished_count else ''}."
    )
    live = Live(console=console, get_renderable=render_live_table, transient=True, refresh_per_second=2)
    with live if console.is_interactive else nullcontext():
        search_result = search.run(SearchObserver())
    default = search.journal.candidates[0]
    top_candidates = _sort_ended_candidates(search)[:SUMMARY_ROWS]
    tables = [
        _build_candidate_table(
            search,
            top_candidates if default in top_candidates or default.state == RUNNING else [*top_candidates, default],
        )
    ]
    base_overrides = [trial.job.setting.overrides for trial in search.trials]
    for leaderboard in search_result.held_back:
        if len(leaderboard.ranked) == 2:
            tuned_first = sorted(leaderboard.ranked, key=lambda entry: entry.setting.overrides in base_overrides)
            tables.append(build_comparison_table(leaderboard, build_comparison_row(leaderboard, *tuned_first)))
    console.print(TableView(tables))
    for line in _describe_result(search, search_result):
        log(line)
    return search_result


def _sort_ended_candidates(search: Search) -> list[Candidate]:
    """Return the candidates that are not running, best first. Complete scores rank before partial ones."""
    ended = [candidate for candidate in search.journal.candidates if candidate.state != RUNNING]
    return sorted(
        ended, key=lambda candidate: (candidate.state != Status.DONE, -candidate.progress, -round(candidate.score, 9))
    )


def _format_config(candidate: Candidate) -> str:
    assignments = (
        f"{name}={f'{value:{FLOAT_FORMAT}}' if isinstance(value, float) else value}"
        for name, value in candidate.values.items()
    )
    return " ".join(assignments) or "the default"


def _format_score(candidate: Candidate) -> str:
    if candidate.has_failed:
        return BLANK
    return f"{candidate.score:.1f}" if candidate.state == Status.DONE else f"({candidate.score:.1f})"


def _build_candidate_table(search: Search, candidates: Sequence[Candidate]) -> TextTable:
    rows = [
        [
            str(candidate.number),
            _format_config(candidate),
            candidate.state,
            f"{candidate.progress:.0%}",
            _format_score(candidate),
            format_duration(candidate.seconds),
        ]
        for candidate in candidates
    ]
    ended_count = sum(candidate.state != RUNNING for candidate in search.journal.candidates)
    candidate_count = search.sampler.candidate_count
    title = f"{search.method.name}: {ended_count} of {candidate_count} configs, scored on the development labels"
    best = search.journal.best
    bold = frozenset(index for index, candidate in enumerate(candidates) if candidate is best)
    notes = sorted({trial.job.setting.caveat for trial in search.trials} - {""})
    notes += ["A score in brackets is partial: the slots not yet reached count as wrong."]
    notes += [f"Budget: {budget}." for budget in {trial.job.setting.budget for trial in search.trials} - {"paper"}]
    return TextTable(title, ["#", "Config", "State", "Run", "Score", "Time"], rows, notes, bold, frozenset({0, 1, 2}))


def _describe_result(search: Search, search_result: SearchResult) -> list[str]:
    journal = search.journal
    states, default, best = journal.count_states(), journal.candidates[0], journal.best
    failed_count = sum(candidate.has_failed for candidate in journal.candidates)
    lines = [
        f"{states[Status.DONE]} ran to the end, {states[STOPPED_EARLY]} were stopped early and {failed_count} failed."
    ]
    if failed_count:
        lines.append(f"The same command tries the failed ones again. Tracebacks are in {journal.path.parent}.")
    if search_result.failed_trial_count:
        lines.append(
            f"{search_result.failed_trial_count} trials of the held-back test failed. `harness leaderboard` says how."
        )
    if search_result.is_interrupted or search_result.error_message:
        cause = f": {search_result.error_message.rstrip('.')}" if search_result.error_message else ""
        lines.append(f"The search was cut short{cause}. The same command resumes it.")
    if best is None:
        return [*lines, "No config ran to the end, so there is no best one."]
    if best is default:
        lines.append(f"No config beat the default, which scores {default.score:.1f} on the development labels.")
    else:
        baseline = f"{default.score:.1f}" if default.state == Status.DONE else f"no score ({default.state})"
        lines.append(f"Development labels: config {best.number} has {best.score:.1f}, and the default {baseline}.")
    for leaderboard in search_result.held_back:
        if len(leaderboard.ranked) == 1:  # With two rows, the comparison table has their scores.
            [entry] = leaderboard.ranked
            lines.append(f"{leaderboard.title}: {entry.name} scores {entry.sample.mean:.1f}.")
    return lines


def _format_run_command(config_files: Sequence[Location], output_directory: str | Path) -> str:
    """Return the command that runs the `config_files` of searches, and stores their trials in `output_directory`."""
    words = ["harness", "run", *(word for path in config_files for word in ("--config", str(path)))]
    if str(output_directory) != RunOptions.out:
        words += ["--out", str(output_directory)]
    return shlex.join(words)
