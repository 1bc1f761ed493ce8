"""Summary headings, the ablation table, figure styles and exports."""

import csv
import io
import json
import struct

import pyarrow as pa
import pytest
from matplotlib.text import Text

import harness
from harness.analysis.grouping import RowFilter, build_leaderboards
from harness.analysis.pick_metrics import load_entry_picks
from harness.analysis.rows import ColumnOptions
from harness.records.store import ResultStore
from harness.reporting.display_names import DisplayNames
from harness.reporting.figures import plot_figures
from harness.reporting.loading import load_leaderboards
from harness.reporting.series import SeriesRegistry
from harness.reporting.tensorboard import EVENT_FILE, write_event_files
from records.factories import make_record, make_records, make_small_task, make_spec, store_records, store_yields
from running.support import SMALL_DATASET

DATASETS = ("conll", "muc4", "ontonotes", "wordnet")


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    scores = {"mine": (70, 80, 90), "mine-no-part": (60, 71, 79), "bootstrapgan-no-global-refine": (50, 90, 70)}
    specs = [make_spec(method, dataset, seed_entities="random") for method in scores for dataset in DATASETS]
    specs.append(make_spec("mine", "conll:fraction=0.1"))
    records = [record for spec in specs for record in make_records(spec, *scores[spec.method])]
    return store_records(tmp_path_factory.mktemp("results"), records)


def test_summary_headings_are_short_and_the_caption_has_the_rest(command, result_directory):
    text = command("leaderboard", result_directory, "--summary", "--format", "latex")
    assert r"{c}{CoNLL (a)} & \multicolumn{1}{c}{CoNLL (b)} & \multicolumn{1}{c}{MUC-4 (a)}" in text
    assert "(a) random seed entities; (b) fraction=0.1." in text


def test_summary_at_80_columns_has_one_separate_block_per_dataset(command, result_directory):
    text = command("leaderboard", result_directory, "--summary", "-d", "conll", "-d", "muc4", columns=80)
    first, second, *_ = text.split("\n\n")
    assert "CoNLL" in first.splitlines()[1] and "MUC-4" in second.splitlines()[0]
    assert all(block.count("80.0±10.0") == 4 for block in (first, second))


def test_ablation_is_one_labelled_and_renamed_table_over_the_datasets(command, result_directory):
    text = command("leaderboard", result_directory, "--ablation", "--format", "latex", "--rename", "mine=Ours")
    assert text.count(r"\begin{table}") == 1 and r"\label{tab:ablation}" in text
    assert "{Ours}" + r" & {80.0$\pm$10.0} & {--}" * 4 in text
    assert "{Ours, no part}" + r" & {70.0$\pm$9.5} & {-10.0\rlap{$^{*}$}}" * 4 in text


def test_legend_names_the_row_of_against(command, result_directory):
    text = command("leaderboard", result_directory, "--against", "mine", columns=1000)
    assert "* mine, which the others are tested against; + better" in text and "best score" not in text


def test_method_keeps_its_name_colour_and_marker_in_every_figure(tmp_path):
    task, gold = make_small_task()
    for dataset, methods in (("one", "ab"), ("two", "ba")):
        for method, entity in zip(methods, (2, 6), strict=True):  # The ranking is reversed on the second dataset.
            store_yields(tmp_path, task, gold, [[(entity, 0, 1)]], method=method, dataset=dataset)
    styles = set()
    for row_filter in (RowFilter(), RowFilter(methods="b", datasets="two")):
        results, leaderboard_set = load_leaderboards(tmp_path, row_filter)
        registry = SeriesRegistry(results.records, DisplayNames(leaderboard_set.leaderboards, {"b": "Ours"}))
        for leaderboard in leaderboard_set.leaderboards:
            methods = [entry.setting.method for entry in leaderboard.ranked]
            picks = load_entry_picks(leaderboard, results)
            for name, _, figure in plot_figures(leaderboard, picks, ColumnOptions(), [], registry):
                assert any(text.get_text().startswith("Ours") for text in figure.findobj(Text)), name
                panels = figure.axes if name == "training" else figure.axes[:1]
                if lines := [line for axes in panels for line in axes.lines]:
                    pairs = zip(methods, lines, strict=True)
                    styles |= {(method, line.get_color(), line.get_marker()) for method, line in pairs}
    assert len(styles) == len({style[1] for style in styles}) == 2


def test_later_runs_change_no_style():
    def get_style(records):
        leaderboards = build_leaderboards(records).leaderboards
        registry = SeriesRegistry(records, DisplayNames(leaderboards, {}))
        return registry.get_series(*leaderboards[0].find_entries("b")).style

    first = make_record(make_spec("b"))
    assert get_style([make_record(make_spec("a"), 99, day=2), first]) == get_style([first])


def test_exported_seed_lists_are_those_of_the_trials(command, tmp_path):
    harness.run(
        "gmr", SMALL_DATASET, out=tmp_path, seed_entities="random", repeats=2, seed_count=3, inline=True, quiet=True
    )
    expected = {
        (str(record.repeat), category, entity)
        for record in ResultStore(tmp_path).read_records()
        for category, entities in record.seed_entities.items()
        for entity in entities
    }
    header, *rows = csv.reader(io.StringIO(command("seed-lists", SMALL_DATASET, "--repeats", 2, "--seed-count", 3)))
    assert header == ["repeat", "category", "entity"] and set(map(tuple, rows)) == expected
    assert harness.draw_seed_lists(SMALL_DATASET, 2, seed_count=3).astype(str).values.tolist() == rows


def test_event_files_have_the_logged_values_once(tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    logged = pa.table({"metric": ["loss", "loss"], "step": [1, 2], "value": [0.5, 0.25]})
    ResultStore(tmp_path).write(make_record(make_spec(dataset="../toy")), pa.table({"entity": ["a"]}), logged)
    results, leaderboard_set = load_leaderboards(tmp_path, RowFilter())
    for _ in range(2):
        write_event_files(leaderboard_set.leaderboards, results, tmp_path / "events")
    (path,) = tmp_path.rglob("events.*")
    assert path == tmp_path / "events/toy/a/repeat-0-seed-0" / EVENT_FILE
    content, values = path.read_bytes(), []
    while content:  # A record is an 8-byte length, a checksum, the event and another checksum.
        (length,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        values += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    assert values == [(1, "loss", 0.5), (2, "loss", 0.25)]


def test_csv_and_json_print_no_control_character(command, tmp_path):
    name = "toy\x1b[2J\x9b\r"
    store_records(tmp_path, [make_record(make_spec(dataset=name, config={"k\x07": 1}))])
    csv_text, json_text = (command("leaderboard", tmp_path, "--format", choice) for choice in ("csv", "json"))
    assert (csv_text + json_text).replace("\n", "").isprintable()
    assert r"toy\x1b[2J\x9b\r" in csv_text and json.loads(json_text)[0]["dataset"] == name
