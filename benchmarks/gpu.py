"""The parts of run.py that measure a GPU. Each runs the product through Ray, and exits if a check fails."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from command_line import Rows, load_leaderboard, run_harness

import harness
from harness.running.processes.process_setup import set_environment_variables

NETWORKS, DATASETS = ["bootstrapgan", "gbn", "bootstrapnet"], ["conll", "ontonotes"]
STANDARD_ERRORS = 3
"""How far a GPU's mean score may lie below the CPU's."""


class Run(NamedTuple):
    directory: str
    seconds: float
    """Of the whole command."""
    rows: list[dict[str, Any]]
    records: list[dict[str, Any]]

    def get_longest_seconds(self) -> float:
        return max(record["seconds"] for record in self.records)

    def get_first_picks(self) -> list[list[Any]]:
        return (
            harness.picks(self.directory).query("repeat == 0")[["category", "iteration", "entity"]].to_numpy().tolist()
        )


@contextmanager
def run_trials(options: argparse.Namespace, *arguments: object, allowed_note: str = "") -> Iterator[Run]:
    """Run `harness run` with `arguments`, and exit if a trial lost its CUDA graphs or its Triton kernels."""
    with tempfile.TemporaryDirectory() as directory:
        placement = "--budget", options.budget or "paper", "--device", options.device, "--out", directory
        seconds = run_harness("run", *arguments, *placement).seconds
        records = [json.loads(file.read_bytes()) for file in Path(directory).glob("records/*.json")]
        for note in {note for record in records for note in record["notes"]}:
            if "trained without" in note and not (allowed_note and allowed_note in note):
                sys.exit(f"A trial of {' '.join(map(str, arguments))} has the note: {note}")
        yield Run(directory, seconds, load_leaderboard(directory), records)


def list_trial_arguments(options: argparse.Namespace) -> list[tuple[str, str, tuple[str, ...]]]:
    pairs = [(method, dataset) for method in options.method or NETWORKS for dataset in options.dataset or DATASETS]
    return [(method, dataset, ("-m", method, "-d", dataset)) for method, dataset in pairs]


def compare_with_cpu(row: dict[str, Any]) -> str:
    """Return the score of the reference row for `row`, if there is one, and exit if `row`'s is clearly lower."""
    rows = harness.leaderboard(reference=True).query("reference and seed_entities == 'fixed' and n > 1")
    rows = rows[(rows.method == row["method"]) & (rows.dataset == row["dataset"]) & (rows.budget == row["budget"])]
    if rows.empty:
        return "none"
    mean, deviation, count = (float(rows[column].iloc[0]) for column in ("score", "score_std", "n"))
    margin = STANDARD_ERRORS * max(deviation, row["score_std"]) * (1 / count + 1 / row["n"]) ** 0.5
    if row["score"] < mean - margin:
        sys.exit(f"{row['method']} scores {row['score']:.1f} on {row['dataset']}, against {mean:.1f} on a CPU.")
    return f"{mean:.1f} ± {deviation:.1f} (n = {count:.0f})"


def measure_trials(options: argparse.Namespace) -> Rows:
    """One trial alone, and then all the repeats. A time in brackets is the whole command's."""
    yield "method", "dataset", "one trial", f"{options.repeats} at once", "ratio", "score", "score on a CPU", "GPU"
    for method, dataset, arguments in list_trial_arguments(options):
        with (
            run_trials(options, *arguments, "--repeats", 1) as alone,
            run_trials(options, *arguments, "--repeats", options.repeats) as together,
        ):
            if not alone.get_first_picks() or alone.get_first_picks() != together.get_first_picks():
                sys.exit(f"One random seed gave {method} two expansions of {dataset}.")
        times = (f"{run.get_longest_seconds():.1f} s ({run.seconds:.0f} s)" for run in (alone, together))
        ratio, (row,) = together.get_longest_seconds() / alone.get_longest_seconds(), together.rows
        score, gpu_name = (
            f"{row['score']:.1f} ± {row['score_std']:.1f}",
            alone.records[0]["environment"].get("gpu", "none"),
        )
        yield method, dataset, *times, f"{ratio:.1f}", score, compare_with_cpu(row), gpu_name


def measure_equations(options: argparse.Namespace) -> Rows:
    yield "method", "dataset", "one trial without the Triton kernels"
    for method, dataset, arguments in list_trial_arguments(options):
        with (
            set_environment_variables({"HARNESS_NO_TRITON": "1"}),
            run_trials(options, *arguments, "--repeats", 1, allowed_note="HARNESS_NO_TRITON") as run,
        ):
            yield method, dataset, f"{run.get_longest_seconds():.1f} s"


def measure_table(options: argparse.Namespace) -> Rows:
    """Every method with a published figure, in one command."""
    # Imported late, because a child's peak memory starts from the size of this process.
    from harness_methods.registry import get_built_in_methods

    methods = options.method or [name for name, method in get_built_in_methods().items() if method.published]
    selection = "-m", ",".join(methods), *(word for name in options.dataset or DATASETS for word in ("-d", name))
    yield "method", "dataset", "seconds for a trial", "score", "score on a CPU"
    with run_trials(options, *selection, "--repeats", options.repeats) as run:
        for row in run.rows:
            yield row["method"], row["dataset"], f"{row['seconds']:.1f}", f"{row['score']:.1f}", compare_with_cpu(row)
        yield "the whole command", "", f"{run.seconds:.0f}", "", ""


def measure_probe(options: argparse.Namespace) -> Rows:
    yield "dataset", "encoding by `probe`, from an empty cache", "the whole command"
    overrides = [word for override in options.set for word in ("--set", override)]
    for dataset in options.dataset or DATASETS:
        with (
            tempfile.TemporaryDirectory() as cache,
            set_environment_variables({"HARNESS_CACHE": cache}),
            run_trials(options, "-m", "probe", "-d", dataset, *overrides) as run,
        ):
            yield dataset, f"{run.records[0]['preparation_seconds']:.1f} s", f"{run.seconds:.0f} s"


def measure_search(options: argparse.Namespace) -> Rows:
    yield "search at the standard budget", "the whole command"
    for method, dataset, arguments in list_trial_arguments(options)[:1]:
        with tempfile.TemporaryDirectory() as directory:
            placement = "--budget", "standard", "--device", options.device, "--out", directory
            seconds = run_harness("tune", *arguments, "--samples", options.repeats, *placement).seconds
        yield f"{method} on {dataset}, {options.repeats} samples", f"{seconds:.0f} s"


GPU_PARTS = {
    "gpu-trials": measure_trials,
    "gpu-equations": measure_equations,
    "gpu-probe": measure_probe,
    "gpu-search": measure_search,
    "gpu-table": measure_table,
}
