"""The registry of built-in datasets, and the loading of any dataset by a reference such as `muc4:fraction=0.2`."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from harness_datasets.dataset import Dataset
from harness_datasets.readers.text_files import looks_like_path
from harness_datasets.sources.emboot import load_emboot_release
from harness_datasets.sources.layout_detection import detect_loader
from harness_datasets.sources.muc4 import load_muc4
from harness_datasets.sources.query_layout import load_nerd
from harness_datasets.sources.synthetic import generate_synthetic
from harness_datasets.sources.tagged_corpus import CROSSNER, load_tagged_corpus
from harness_datasets.support.errors import InputError, resolve_name
from harness_datasets.wordnet.bundle import load_wordnet


def split_reference(reference: str) -> tuple[str, dict[str, str]]:
    """Return the dataset name or path in `reference`, and its options as unparsed strings."""
    match = re.fullmatch(r"(.+?):\s*([\w-]+\s*=.*)", reference.strip())
    if match is None or Path(reference).exists():
        return reference.strip(), {}
    pairs = (option.partition("=") for option in re.split(r",(?=\s*[\w-]+\s*=)", match[2]))
    return match[1], {key.strip(): value.strip() for key, _, value in pairs}


def get_parameter_defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the default of each parameter of `function` that has one. These are a dataset loader's options."""
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def parse_options(raw_options: dict[str, str], defaults: dict[str, Any], source: str) -> dict[str, Any]:
    """Convert `raw_options` to the types of `defaults`, and return those that differ, sorted by name."""
    options = {}
    for key, text in raw_options.items():
        name = resolve_name(key, defaults, f"{source} option")
        try:
            options[name] = type(defaults[name])(text)
        except ValueError:
            expected = "a whole number" if isinstance(defaults[name], int) else "a number"
            raise InputError(f"The {source} option {name} takes {expected}, not {text!r}.") from None
    return {name: value for name, value in sorted(options.items()) if value != defaults[name]}


def format_reference(source: str, options: dict[str, Any]) -> str:
    return f"{source}:{','.join(f'{name}={value}' for name, value in options.items())}" if options else source


@dataclass(frozen=True)
class DatasetCard:
    name: str
    summary: str
    credit: str
    build: Callable[..., Dataset]
    """The loader. Its parameters that have a default are the dataset's options."""


CROSSNER_SUBJECTS = ("artificial intelligence", "literature", "music", "politics", "natural science")
CRICHTON_CREDIT = "as prepared by Crichton et al. 2017"
DATASET_REGISTRY = {
    card.name: card
    for card in (
        DatasetCard(
            "conll",
            "The BootstrapGAN paper's CoNLL graph: news, 4 categories",
            "Zupon et al. 2019, from CoNLL-2003 (Tjong Kim Sang and De Meulder 2003)",
            partial(load_emboot_release, "conll"),
        ),
        DatasetCard(
            "ontonotes",
            "The BootstrapGAN paper's OntoNotes graph: mixed genres, 11 categories",
            "Zupon et al. 2019, from OntoNotes (Pradhan et al. 2013)",
            partial(load_emboot_release, "ontonotes"),
        ),
        DatasetCard(
            "muc4",
            "The GMR paper's 1,700 terrorism reports, 6 categories; gold labels derived from WordNet",
            "MUC-3 and MUC-4, as prepared by Du, Rush and Cardie 2021; labels from WordNet 3.0, Princeton University",
            load_muc4,
        ),
        DatasetCard(
            "wordnet",
            "Nouns in WordNet's glosses, 9 categories; bundled, so it needs no download",
            "WordNet 3.0 Copyright 2006 by Princeton University. All rights reserved.",
            load_wordnet,
        ),
        *(
            DatasetCard(name, summary, credit, partial(load_tagged_corpus, name))
            for name, summary, credit in (
                ("wikigold", "Named entities in Wikipedia articles", "Balasuriya et al. 2009, CC BY 4.0"),
                ("wnut17", "Rare and emerging entities in tweets", "Derczynski et al. 2017, CC BY 4.0"),
                ("gum", "Named and unnamed entities in web genres", "Zeldes 2017; annotations CC BY 4.0"),
                ("anem", "Anatomical entities in biomedical papers", "Ohta et al. 2012; annotations CC BY-SA 3.0"),
                ("resume", "Entities in Chinese résumés", "Zhang and Yang 2018"),
                *(
                    (name, f"Wikipedia on {subject}, with fine-grained categories", "Liu et al. 2021, MIT")
                    for name, subject in zip(CROSSNER, CROSSNER_SUBJECTS, strict=True)
                ),
                ("bionlp13cg", "Cancer genetics in PubMed abstracts", f"Pyysalo et al. 2013, {CRICHTON_CREDIT}"),
                ("bc5cdr", "Chemicals and diseases in PubMed abstracts", f"Li et al. 2016, {CRICHTON_CREDIT}"),
            )
        ),
        DatasetCard(
            "nerd",
            "20,716 names in Wikipedia sentences, 43 classes and 215 published queries",
            "The VLExpan release, from Few-NERD (Ding et al. 2021)",
            load_nerd,
        ),
        DatasetCard(
            "synthetic", "A generated graph of any size, with planted categories", "Generated", generate_synthetic
        ),
    )
}
MAIN_DATASETS = ("conll", "ontonotes", "muc4", "wordnet")
DATASET_GROUPS = {"wide": tuple(name for name in DATASET_REGISTRY if name != "synthetic")}
"""Aliases that expand to several datasets."""


def load_dataset(reference: str) -> Dataset:
    """Load the dataset that `reference` names. The returned dataset's name includes the non-default options."""
    source, raw_options = split_reference(reference)
    name, build = _find_loader(source)
    options = parse_options(raw_options, get_parameter_defaults(build), name)
    return replace(build(**options), name=format_reference(name, options))


def _get_dataset_name(path: Path) -> str:
    """Return a dataset name that loads `path` again and does not collide with a built-in name."""
    absolute, working_directory = path.resolve(), Path.cwd().resolve()
    name = str(
        absolute.relative_to(working_directory)
        if absolute.is_relative_to(working_directory) and absolute != working_directory
        else absolute
    )
    return f"./{name}" if name.casefold() in DATASET_REGISTRY else name


def get_dataset_options(reference: str) -> dict[str, Any]:
    """Return the options that the dataset `reference` accepts, with their defaults."""
    return get_parameter_defaults(_find_loader(split_reference(reference)[0])[1])


def _find_loader(source: str) -> tuple[str, Callable[..., Dataset]]:
    if source.casefold() not in DATASET_REGISTRY and looks_like_path(source):
        path = Path(source).expanduser()
        return _get_dataset_name(path), detect_loader(path)
    card = DATASET_REGISTRY[resolve_name(source, DATASET_REGISTRY, "dataset")]
    return card.name, card.build
