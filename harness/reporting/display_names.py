"""The names that a paper's tables and figures show for methods and datasets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from string import ascii_lowercase

from harness.analysis.code_history import ABLATION_SEPARATOR
from harness.analysis.leaderboard import Leaderboard, LeaderboardEntry, MeanRank, compute_mean_ranks
from harness.analysis.metrics import LabelSplit
from harness_datasets.support.errors import InputError, resolve_name

MAX_HEADING_LENGTH = 16
"""A longer dataset name is cut in a column heading, and written out in a note."""
DISPLAY_NAMES = {
    "conll": "CoNLL",
    "ontonotes": "OntoNotes",
    "muc4": "MUC-4",
    "wordnet": "WordNet",
    "bc5cdr": "BC5CDR",
    "bionlp13cg": "BioNLP13CG",
    "nerd": "NERD",
    "basilisk": "Basilisk",
    "basilisk-multi": "Basilisk, multi-category",
    "bootstrapgan": "BootstrapGAN",
    "bootstrapgan-ext": "BootstrapGAN, external data",
    "bootstrapgan-guided": "BootstrapGAN, guided",
    "bootstrapgan-no-global-refine": "BootstrapGAN, no global refining",
    "bootstrapgan-no-pretrain": "BootstrapGAN, no pre-training",
    "bootstrapgan-no-refine": "BootstrapGAN, no refining",
    "bootstrapnet": "BootstrapNet",
    "case": "CaSE",
    "cgexpan": "CGExpan",
    "emboot": "Emboot",
    "gbn": "GBN",
    "genexpan": "GenExpan",
    "gmr": "GMR",
    "gmr-m": "GMR-M",
    "gupta": "Gupta",
    "label-propagation": "Label propagation",
    "ltb": "LTB",
    "meta-bootstrapping": "Meta-bootstrapping",
    "nearest": "Nearest neighbours",
    "llm": "Chat model",
    "probe": "Probe",
    "probexpan": "ProbExpan",
    "setexpan": "SetExpan",
}


def parse_renames(arguments: Iterable[str]) -> dict[str, str]:
    """Return the `NAME=TEXT` arguments as a mapping. Each is split at its last `=`, since NAME may contain one."""
    renames = {}
    for argument in arguments:
        name, _, text = map(str.strip, argument.rpartition("="))
        if not (name and text):
            raise InputError(f"Write --rename as NAME=TEXT, as in --rename 'mine=Our method'. Got {argument!r}.")
        renames[name] = text
    return renames


def list_variants(leaderboards: Iterable[Leaderboard]) -> list[MeanRank]:
    """Return each method variant with its entries in the current `leaderboards`, held-back ones included."""
    return compute_mean_ranks(replace(leaderboard, labels=LabelSplit.ALL) for leaderboard in leaderboards)


class DisplayNames:
    def __init__(self, leaderboards: Sequence[Leaderboard], renames: Mapping[str, str]) -> None:
        """`renames` maps the name of a method, row, dataset or table in `leaderboards` to the text to show."""
        known_names = {variant.name for variant in list_variants(leaderboards)} if renames else set()
        for leaderboard in leaderboards:
            known_names |= {leaderboard.title, leaderboard.setting.dataset}
            known_names |= {name for entry in leaderboard.ranked for name in (entry.name, entry.setting.method)}
        self._renames = {
            resolve_name(name, sorted(known_names), "method or dataset"): text for name, text in renames.items()
        }

    def format_name(self, name: str, base: str) -> str:
        """Return the text for `name`, which is the method or dataset `base` followed by its tags."""
        return self._renames.get(name) or self._format_base(base) + name.removeprefix(base)

    def format_entry(self, entry: LeaderboardEntry) -> str:
        return self.format_name(entry.name, entry.setting.method)

    def format_dataset(self, leaderboard: Leaderboard) -> str:
        return self._format_base(leaderboard.setting.dataset)

    def format_title(self, leaderboard: Leaderboard) -> str:
        return self.format_name(leaderboard.title, leaderboard.setting.dataset)

    def build_headings(self, leaderboards: Sequence[Leaderboard]) -> tuple[list[str], list[str]]:
        """Return a short column heading for each of `leaderboards`, and the notes with what the headings omit."""
        names, details = zip(*map(self._split_title, leaderboards), strict=True)
        shared = [detail for detail in details[0] if all(detail in others for others in details)]
        remainders = [", ".join(detail for detail in own if detail not in shared) for own in details]
        letters = {
            remainder: ascii_lowercase[index % 26] * (index // 26 + 1)
            for index, remainder in enumerate(dict.fromkeys(filter(None, remainders)))
        }
        headings = [f"{name} ({letters[rest]})" if rest else name for name, rest in zip(names, remainders, strict=True)]
        notes = [f"All columns: {', '.join(shared)}."] if shared else []
        if letters:
            notes.append("; ".join(f"({letter}) {remainder}" for remainder, letter in letters.items()) + ".")
        return headings, notes

    def _split_title(self, leaderboard: Leaderboard) -> tuple[str, list[str]]:
        """Return the short name of the dataset of `leaderboard`, and the rest of its title."""
        dataset = leaderboard.setting.dataset
        if leaderboard.title in self._renames:
            return self._renames[leaderboard.title], []
        if dataset in self._renames:
            return self._renames[dataset], leaderboard.title_tags
        source, _, options = dataset.partition(":")
        name = self._format_base(source)
        if len(name) > MAX_HEADING_LENGTH:
            return f"{name[: MAX_HEADING_LENGTH - 3]}...", [dataset, *leaderboard.title_tags]
        return name, [*filter(None, options.split(",")), *leaderboard.title_tags]

    def _format_base(self, base: str) -> str:
        """Return the text for a method or dataset. `X-no-part` follows a renamed `X`."""
        root, *parts = base.split(ABLATION_SEPARATOR)
        if base not in self._renames and root in self._renames:
            return ", no ".join([self._renames[root], *parts])
        return self._renames.get(base) or DISPLAY_NAMES.get(base, base)
