from types import SimpleNamespace

from rich.console import Console

from harness.analysis.grouping import build_leaderboards
from harness.records.record import Status
from harness.reporting.brief_table import format_brief_legend
from harness.reporting.terminal import RunResultView
from records.factories import make_record, make_records, make_spec


def render_run_result(width):
    records = make_records(make_spec("bootstrapgan-no-global-refine", budget="quick"), 80, 81, 82)
    records += make_records(make_spec("close", other_budgets=["quick"]), 70, 80, 90)
    records.append(make_record(make_spec("llm"), status=Status.SKIPPED, message="no model"))
    records.append(make_record(make_spec("broken"), status=Status.ERROR, message="division by zero"))
    console = Console(width=width)
    with console.capture() as capture:
        console.print(RunResultView(build_leaderboards(records), "my results", only_sweeps=False))
    return capture.get()


def test_narrow_terminal_gets_one_line_per_method_and_words_for_marks():
    text = render_run_result(80)
    assert [line.split() for line in text.splitlines()[3:5]] == [
        ["bootstrapgan-no-global-refine", "81.0±1.0", "3", "2.00s", "best"],
        ["close", "80.0±10.0", "3", "2.00s", "unsettled"],
    ]
    for expected in ("! broken: 1 × error: division by zero", "Not run here: llm.", "harness leaderboard 'my results'"):
        assert expected in text


def test_wide_terminal_gets_the_full_table():
    assert "P@20" in render_run_result(120)


def test_brief_legend_names_the_metric_of_the_tables():
    def format_legend(**changes):
        leaderboard = SimpleNamespace(setting=make_spec("gmr", **changes))
        return format_brief_legend([leaderboard])

    assert format_legend().startswith("Score: precision, in percent")
    assert format_legend(queries="5 queries a category").startswith("Score: MAP@50 on queries, in percent")
