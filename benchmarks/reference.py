"""Makes the reference records that `--reference` shows: `python benchmarks/reference.py DIR`.

It runs the trials that the result directory DIR lacks, and converts them into harness/records/reference_data.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import harness
from harness.analysis.grouping import RowFilter
from harness.analysis.leaderboard import PAPER_PROTOCOL, LeaderboardEntry, get_protocol
from harness.records.record import Record
from harness.records.reference import REFERENCE_DIRECTORY, ReferenceStore
from harness.reporting.loading import load_leaderboards
from harness_datasets.catalog import MAIN_DATASETS
from harness_methods.registry import get_built_in_methods

BUDGET = "standard"
REPEATS = 10
SEED_CHOICES = ("fixed", "random")


def is_reference_setting(entry: LeaderboardEntry) -> bool:
    """Return whether `entry` has the reference budget and protocol, and the method's defaults."""
    setting = entry.setting
    has_protocol = get_protocol(setting) in [(choice, *PAPER_PROTOCOL[1:]) for choice in SEED_CHOICES]
    has_defaults = setting.own_features and not (setting.overrides or setting.tuned_on)
    return has_protocol and has_defaults and BUDGET in (setting.budget, *setting.other_budgets)


def convert_results(directory: Path, datasets: list[str], output_directory: Path) -> None:
    """Replace the reference files of each of `datasets` with its complete rows of built-in methods in `directory`."""
    results, leaderboard_set = load_leaderboards(directory, RowFilter())
    methods = get_built_in_methods()
    rows_by_dataset: defaultdict[str, list[list[Record]]] = defaultdict(list)
    for leaderboard in leaderboard_set.leaderboards:
        for entry in sorted(leaderboard.entries, key=lambda entry: entry.name):
            setting = entry.setting
            if not (setting.dataset in datasets and setting.method in methods and is_reference_setting(entry)):
                continue
            expected_count = 1 if setting.deterministic and not setting.is_drawn else REPEATS
            records = entry.records[:expected_count]
            if [record.repeat for record in records] != list(range(expected_count)):
                reason = entry.missing_description or f"it has {len(records)} of {expected_count} repeats"
                print(f"Left out {entry.name} on {leaderboard.title}: {reason}")
            elif records not in rows_by_dataset[setting.dataset]:  # A held-back table repeats the rows.
                rows_by_dataset[setting.dataset].append(records)
    if not rows_by_dataset:
        raise SystemExit(f"{directory} has no complete row on {', '.join(datasets)}, so nothing was written.")
    for dataset, rows in rows_by_dataset.items():
        ReferenceStore(output_directory).write(dataset, rows, results.read_picks)
        size = sum(path.stat().st_size for path in output_directory.glob(f"{dataset}.*"))
        print(f"{dataset}: {len(rows)} rows, {sum(map(len, rows))} trials, {size / 1000:.0f} kB in {output_directory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument("-d", "--dataset", action="append", choices=MAIN_DATASETS, help="default: all four")
    parser.add_argument("-m", "--method", action="append", default=[], help="run only this one; default: as --all")
    parser.add_argument("--inline", action="store_true", help="run in this process, without Ray")
    parser.add_argument("--no-run", action="store_true", help="convert what DIR has, even if the code has changed")
    parser.add_argument("--out", type=Path, default=REFERENCE_DIRECTORY, help="default: the package's directory")
    options = parser.parse_args()
    datasets = options.dataset or list(MAIN_DATASETS)
    run_options = {"out": options.directory, "budget": BUDGET, "repeats": REPEATS, "inline": options.inline}
    for choice in () if options.no_run else SEED_CHOICES:
        harness.run(options.method, datasets, seed_entities=choice, **run_options)
    convert_results(options.directory, datasets, options.out)


if __name__ == "__main__":
    main()
