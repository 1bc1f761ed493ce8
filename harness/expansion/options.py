"""The options of `harness expand`, declared once for the command line and the Python API."""

# ruff: noqa: RUF009 (`_declare` returns a dataclass field)

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.options import BUDGETS, Option
from harness.records.locations import check_outlives_ray, parse_location
from harness_datasets.support.errors import InputError

if TYPE_CHECKING:
    from harness_methods.contract import Method

DEFAULT_METHOD = "spans"
LEXICON_SUFFIXES = (".csv", ".tsv", ".jsonl")
OUTPUT_SUFFIXES = {"out": LEXICON_SUFFIXES, "spacy_patterns": (".jsonl",), "annotations": (".jsonl", ".json")}
"""The options that name an output file, with the suffixes that each accepts."""
MINIMUMS = {"iterations": 0, "picks_per_iteration": 1, "random_seed": 0, "min_count": 1, "max_candidates": 1}


def _declare(default: Any, *arguments: Any, **keywords: Any) -> Any:
    metadata = {"option": Option(*arguments, **keywords)._replace(commands=("expand",))}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class ExpandOptions:
    """The options of one round, validated before any text is read. docs/expand.md explains each."""

    corpus: Path = _declare(MISSING, Path, "A file or directory: text, JSON Lines, CSV or tagged, gzipped or not.")
    seeds: Path = _declare(MISSING, Path, "A list of seed entities, or a lexicon with your marks in it.")
    out: Path | None = _declare(
        None, Path, "A .csv, .tsv or .jsonl file. Marks already in it are kept.", default_text="lexicon.csv"
    )
    spacy_patterns: Path | None = _declare(
        None, Path, "Also write the members as EntityRuler patterns to this .jsonl file."
    )
    annotations: Path | None = _declare(
        None, Path, "Also write the members' mentions: .jsonl for doccano or Prodigy, .json for Label Studio."
    )
    method: str | Method[Any] | None = _declare(
        None, str, "A method of the harness.", "NAME", ("--method", "-m"), default_text=DEFAULT_METHOD
    )
    """None for the default method."""
    plugins: Sequence[Path] = _declare((), list, "With -m, a Python file with methods.", "FILE", ("--plugin",))
    overrides: Mapping[str, Any] = _declare({}, dict, "Change the method's config.", "KEY=VALUE", ("--set",))
    budget: str | None = _declare(None, str, "With -m, how long to train.", "|".join(BUDGETS), default_text="paper")
    features: str | None = _declare(
        None, str, "With -m: corpus, glove, probe, a vector file or a model.", default_text="corpus"
    )
    iterations: int = _declare(10, int, "With 0, a new --out file gets the members only.")
    picks_per_iteration: int = _declare(10, int, "The quota of each category.")
    random_seed: int = _declare(0, int, "Seeds the method's random draws.", default_text="0")
    explain: Sequence[str] = _declare((), list, "Show how this term ranks, and write nothing.", "TERM")
    language: str | None = _declare(None, str, "Such as en or de.", "CODE", default_text="detected from the text")
    format: str | None = _declare(None, str, "How to read the corpus.", "text|table|json")
    text_field: Sequence[str] = _declare((), list, "A field or column that holds text. Repeat it for several.", "NAME")
    tag_field: str | None = _declare(None, str, "The field or column that holds a tagged corpus's tags.")
    lines: str | None = _declare(None, str, "Join wrapped lines, or keep them apart.", "join|keep")
    candidates: Path | None = _declare(None, Path, "Pick only from this list.")
    min_count: int | None = _declare(None, int, "The fewest mentions of a candidate.")
    max_candidates: int | None = _declare(None, int, "Keep the most frequent candidates, up to this many.")

    def __post_init__(self) -> None:
        for name, option in EXPAND_OPTIONS.items():
            value = getattr(self, name)
            if option.kind is Path and value is not None:
                object.__setattr__(self, name, Path(value).expanduser())
            elif option.kind is list and isinstance(value, str | Path):
                object.__setattr__(self, name, [value])
        for name, minimum in MINIMUMS.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise InputError(f"{_get_flag(name)} must be at least {minimum}, got {value}.")
        if self.language is not None:
            if not re.fullmatch("[a-z]{2,3}", code := self.language.strip().lower()):
                raise InputError(f"--language takes a code such as en, de or zh, or xx for any, got {self.language!r}.")
            object.__setattr__(self, "language", code)
        if isinstance(self.method, str) and self.method.strip().casefold() == DEFAULT_METHOD:
            object.__setattr__(self, "method", None)
        unused_flags = [_get_flag(name) for name in ("plugins", "budget", "features") if getattr(self, name)]
        if self.method is None and unused_flags:
            raise InputError(
                f"The default method, {DEFAULT_METHOD}, does not use {', '.join(unused_flags)}. Name another method "
                "with -m, or choose the default's vectors with --set vectors=... or --set model=..."
            )
        self._check_output_paths()

    def _check_output_paths(self) -> None:
        inputs = {"--corpus": self.corpus, "--candidates": self.candidates}
        flags_by_path = {path.resolve(): flag for flag, path in inputs.items() if path}
        for name, suffixes in OUTPUT_SUFFIXES.items():
            flag, path = _get_flag(name), getattr(self, name)
            if path and not isinstance(parse_location(path), Path):
                raise InputError(f"{flag} must be a local file, got {parse_location(path)}.")
            if path:
                check_outlives_ray(path)
            # spaCy loads patterns only if the suffix is in lower case.
            if path and (path.suffix.lower() if name == "out" else path.suffix) not in suffixes:
                raise InputError(f"{flag} {path} must end in {' or '.join(suffixes)}.")
            if path and flags_by_path.setdefault(path.resolve(), flag) != flag:
                raise InputError(f"{flags_by_path[path.resolve()]} and {flag} name the same file, {path}.")


EXPAND_OPTIONS: dict[str, Option] = {item.name: item.metadata["option"] for item in fields(ExpandOptions)}


def _get_flag(name: str) -> str:
    return next(iter(EXPAND_OPTIONS[name].flags), f"--{name.replace('_', '-')}")
