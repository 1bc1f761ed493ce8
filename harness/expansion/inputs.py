"""Reads the corpus for one round, and looks up the user's rows in it."""

from collections.abc import Callable
from pathlib import Path

from harness.expansion.corpus.graph_builder import build_named_mentions
from harness.expansion.corpus.phrases import extract_phrases
from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus, group_mentions_by_name
from harness.expansion.corpus.tokenizer import LoadedCorpus, read_corpus
from harness.expansion.mentions import match_terms
from harness.expansion.options import ExpandOptions
from harness.expansion.rows import LexiconRow
from harness.expansion.suggester import Review, SuggestionInput
from harness_datasets.readers.name_matching import find_nearest_names, fold_name
from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.readers.review_marks import ReviewMark
from harness_datasets.readers.seed_lists import read_seed_list
from harness_datasets.readers.text_files import list_files
from harness_datasets.support.errors import InputError

MAX_WARNINGS = 20


def list_corpus_files(options: ExpandOptions) -> list[Path]:
    """Return the files of `options.corpus`, without the lists and output files that a directory may also contain."""
    files = list_files(options.corpus)
    if options.corpus.is_dir():
        paths = (options.seeds, options.candidates, options.out, options.spacy_patterns, options.annotations)
        excluded_files = {file.resolve() for path in paths if path and path.exists() for file in list_files(path)}
        files = [file for file in files if file.resolve() not in excluded_files]
        if not files:
            raise InputError(f"The directory {options.corpus} has no text besides the seed list and the lexicon.")
    return files


def make_reader_options(options: ExpandOptions) -> ReaderOptions:
    return ReaderOptions(
        **{name: getattr(options, name) or "" for name in ("format", "text_field", "tag_field", "lines")}
    )


def build_suggestion_input(
    options: ExpandOptions, files: list[Path], rows: list[LexiconRow], log: Callable[[str], None]
) -> SuggestionInput:
    candidate_names = [row.entity for row in read_seed_list(options.candidates, log)] if options.candidates else []
    required_names = [*candidate_names, *(row.entity for row in rows if row.is_member)]
    corpus = read_corpus(files, make_reader_options(options), options.language, required_names)
    description = f"The corpus has {corpus.text.tokens.size:,} tokens."
    if candidate_names or corpus.tagged_names:
        description += f" The candidates are {'your list' if candidate_names else 'its tagged spans'}."
    for line in [*corpus.notes, description]:
        log(line)
    return SuggestionInput(
        corpus, _build_review(rows, corpus, log), list(dict.fromkeys(candidate_names or corpus.tagged_names)), log
    )


def _build_review(rows: list[LexiconRow], corpus: LoadedCorpus, log: Callable[[str], None]) -> Review:
    """Group `rows` by mark, and log a warning for each member that `corpus` lacks."""
    members = [row for row in rows if row.is_member]
    present = group_mentions_by_name(match_terms(corpus, [row.entity for row in members]).mentions)
    review = Review({row.category: [] for row in members}, {row.category: [] for row in members}, [], [])
    missing = [row for row in members if fold_name(row.entity) not in present]
    for row in rows:
        if row.is_member:
            if fold_name(row.entity) in present:
                review.members[row.category].append(row.entity)
        elif row.verdict == ReviewMark.REJECTED:
            review.rejected.get(row.category, []).append(row.entity)
        else:
            (review.junk if row.verdict == ReviewMark.NO_CATEGORY else review.withheld).append(row.entity)
    messages = describe_missing_terms([row.entity for row in missing[:MAX_WARNINGS]], corpus.text)
    warnings = [f"{row.source_location}: {message}" for row, message in zip(missing, messages, strict=False)]
    if len(missing) > MAX_WARNINGS:
        warnings.append(f"{len(missing) - MAX_WARNINGS:,} more are not in the corpus.")
    if empty_categories := [category for category, names in review.members.items() if not names]:
        raise InputError("\n".join([f"No seed entity of {', '.join(empty_categories)} is in the corpus.", *warnings]))
    for warning in warnings:
        log(f"Warning: {warning}")
    return review


def describe_missing_terms(names: list[str], text: TokenizedCorpus) -> list[str]:
    """Return one message per name, with the most similar phrases in `text`."""
    if not names:
        return []
    _, part = next(text.iter_chunks())
    phrases = build_named_mentions(part, extract_phrases(part)).names
    nearest_names = (", ".join(map(repr, find_nearest_names(name, phrases))) or "nothing" for name in names)
    return [
        f"{name!r} is in no sentence of the corpus. Nearest: {similar}."
        for name, similar in zip(names, nearest_names, strict=True)
    ]
