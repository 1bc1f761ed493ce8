"""Times the product through its command line, and prints Markdown tables. docs/performance.md has the figures.

python benchmarks/run.py [commands] [expand] [methods] [scaling] [workers] [gpu]

`gpu` stands for all the parts whose names start with it.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from command_line import Rows, load_leaderboard, run_harness
from gpu import GPU_PARTS
from inputs import write_corpus

from harness.running.processes.process_setup import set_environment_variables

# A generated graph has no real words, so external corpora and language models do not apply.
SYNTHETIC_OVERRIDES = {
    "gbn": ("--set", "external=[]"),
    "bootstrapgan-ext": ("--set", "external=[]"),
    "probe": ("--set", "vectors=corpus"),
}


def list_method_names(options: argparse.Namespace) -> list[str]:
    return options.method or [row["name"] for row in json.loads(run_harness("list", "methods", "--json").output)]


def measure_trial(*arguments: object) -> tuple[float, float] | None:
    """Return the method's seconds and the process's peak megabytes, or None if the method is skipped."""
    with tempfile.TemporaryDirectory() as out:
        # Inline, so that the trial's memory is this child's.
        run = "run", "--inline", "--repeats", 1, "--out", out
        megabytes = run_harness(*run, *arguments).megabytes
        rows = load_leaderboard(out)
    return (rows[0]["seconds"], megabytes) if rows and rows[0]["n"] else None


def measure_methods(options: argparse.Namespace) -> Rows:
    datasets = options.dataset or ["wordnet", "synthetic:entities=20000,categories=11"]
    budget = options.budget or "quick"
    yield f"method, {budget} budget", *datasets
    for name in list_method_names(options):
        trials = (measure_trial("-m", name, "-d", dataset, "--budget", budget) for dataset in datasets)
        yield name, *(f"{trial[0]:.2f} s, {trial[1]:,.0f} MB" if trial else "skipped" for trial in trials)


def measure_scaling(options: argparse.Namespace) -> Rows:
    """Time two iterations on a generated graph and on one a tenth of its size."""
    sizes = options.entities // 10, options.entities
    yield "method", *(f"{size:,} entities" for size in sizes), "time", "memory"
    for name in list_method_names(options):
        arguments = ["-m", name, "--budget", "quick", "--iterations", 2, *SYNTHETIC_OVERRIDES.get(name, ())]
        small, large = (measure_trial(*arguments, "-d", f"synthetic:entities={size},categories=11") for size in sizes)
        if small and large:
            cells = (f"{seconds:.2f} s, {megabytes:,.0f} MB" for seconds, megabytes in (small, large))
            yield name, *cells, f"{large[0] / small[0]:.1f}x", f"{large[1] / small[1]:.1f}x"


def measure_commands(options: argparse.Namespace) -> Rows:
    yield "command", "input", "seconds", "MB"

    def measure_command(label: str, *arguments: object) -> tuple[object, ...]:
        measured = run_harness(*arguments)
        return f"`{arguments[0]}`", label, f"{measured.seconds:.2f}", f"{measured.megabytes:,.0f}"

    yield measure_command("", "--help")
    yield measure_command("methods", "list", "methods")
    yield measure_command("basilisk", "check", "basilisk")
    for dataset in ("wordnet", f"synthetic:entities={options.entities}"):
        yield measure_command(dataset, "info", dataset)
    for repeats in (1, options.trials // 2):
        with tempfile.TemporaryDirectory() as out:
            label = f"{2 * repeats:,} cheap trials"
            run = "run", "-m", "basilisk", "-m", "gmr", "-d", "wordnet", "--seed-entities", "random", "--out", out
            yield measure_command(label, *run, "--repeats", repeats)
            yield measure_command(f"{label}, all stored", *run, "--repeats", repeats)
            yield measure_command(label, "leaderboard", out)
            yield measure_command(label, "compare", "basilisk", "gmr", out)
            yield measure_command(label, "report", out)
    with tempfile.TemporaryDirectory() as out:
        yield measure_command(
            "basilisk, 10 samples", "tune", "-m", "basilisk", "-d", "wordnet", "--samples", 10, "--out", out
        )


def measure_expand(options: argparse.Namespace) -> Rows:
    """Time two rounds of `harness expand`, the first with an empty cache."""
    yield "tokens", "first round", "second round"
    for token_count in (options.tokens // 200, options.tokens):
        with tempfile.TemporaryDirectory() as out, set_environment_variables({"HARNESS_CACHE": f"{out}/cache"}):
            corpus, seeds = write_corpus(Path(out), token_count)
            command = "expand", "--corpus", corpus, "--seeds", seeds, "--out", Path(out) / "lexicon.csv"
            rounds = [run_harness(*command) for _ in range(2)]
        yield f"{token_count:,}", *(f"{each.seconds:.1f} s, {each.megabytes:,.0f} MB" for each in rounds)


def measure_workers(options: argparse.Namespace) -> Rows:
    yield "workers", "seconds", "speed-up"
    seconds = []
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as out:
            trials = "-m", "bootstrapgan", "-d", "wordnet", "--repeats", 2, "--set", "rounds=3", "--device", "cpu"
            seconds.append(run_harness("run", *trials, "--workers", count, "--out", out).seconds)
        yield count, f"{seconds[-1]:.1f}", f"{seconds[0] / seconds[-1]:.2f}x"


CPU_PARTS = {
    part.__name__.removeprefix("measure_"): part
    for part in (measure_commands, measure_expand, measure_methods, measure_scaling, measure_workers)
}
PARTS: dict[str, Callable[[argparse.Namespace], Rows]] = CPU_PARTS | GPU_PARTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; those for a CPU by default")
    parser.add_argument("-m", "--method", action="append", help="repeatable; every method by default")
    parser.add_argument("-d", "--dataset", action="append", help="repeatable; for methods and the gpu parts")
    parser.add_argument("--budget", choices=("paper", "standard", "quick"), help="quick for methods, paper on a GPU")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="for the gpu parts")
    parser.add_argument("--repeats", type=int, default=10, help="for the gpu parts")
    parser.add_argument("--set", action="append", default=[], help="repeatable; passed on by gpu-probe")
    parser.add_argument("--entities", type=int, default=200_000, help="the size of the large generated graph")
    parser.add_argument("--tokens", type=int, default=10_000_000, help="the size of the large generated corpus")
    parser.add_argument("--trials", type=int, default=1000, help="the size of the large result directory")
    options = parser.parse_args()
    names = [name for part in options.parts for name in (GPU_PARTS if part == "gpu" else [part])]
    if unknown := set(names) - PARTS.keys():
        parser.error(f"unknown part: {', '.join(unknown)}")
    for name in names or CPU_PARTS:
        print(f"\n## {name}\n")
        for index, row in enumerate(PARTS[name](options)):
            print(f"| {' | '.join(map(str, row))} |", flush=True)
            if index == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
