"""Runs one round: reads the review marks, makes suggestions, and writes the lexicon."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.expansion.context_patterns import find_supporting_patterns
from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus, group_mentions_by_name
from harness.expansion.exports import check_export_paths, write_annotations, write_ruler_patterns
from harness.expansion.graph_suggester import GraphSuggester
from harness.expansion.inputs import (
    build_suggestion_input,
    describe_missing_terms,
    list_corpus_files,
    make_reader_options,
)
from harness.expansion.lexicon_files import write_lexicon
from harness.expansion.mentions import TermMatches, count_mentions, find_examples, match_terms
from harness.expansion.options import ExpandOptions
from harness.expansion.passages import Passage, locate_mentions
from harness.expansion.rows import LexiconRow
from harness.expansion.span_suggester import SpanSuggester
from harness.expansion.suggester import SuggestionInput, Suggestions
from harness.expansion.user_rows import read_output_lexicon, read_user_rows
from harness_datasets.graph import Graph
from harness_datasets.readers.documents import read_documents
from harness_datasets.readers.name_matching import EntityFinder, fold_name
from harness_datasets.readers.review_marks import ReviewMark

MARK_ORDER = (ReviewMark.SEED, ReviewMark.ACCEPTED, ReviewMark.UNDECIDED, ReviewMark.REJECTED, ReviewMark.NO_CATEGORY)


class RoundResult(NamedTuple):
    rows: list[LexiconRow]
    suggestions: Suggestions
    explanations: dict[str, list[str]]
    is_final: bool
    """Whether `rows` are the final list, which has only the members."""


def expand_lexicon(options: ExpandOptions, log: Callable[[str], None]) -> RoundResult:
    """Run one round, passing each progress message to `log`. No file is written if `options.explain` is set."""
    suggester = SpanSuggester(options) if options.method is None else GraphSuggester(options.method, options)
    rows = read_user_rows(options, log)
    check_export_paths(options)
    files = list_corpus_files(options)
    inputs = build_suggestion_input(options, files, rows, log)
    suggestions = suggester.suggest(inputs)
    # Re-read the files to include marks saved during this round.
    rows = [*read_user_rows(options), *suggestions.rows]
    members = _select_unique_members(rows)
    other_terms = [*(row.entity for row in rows if not row.is_member), *options.explain]
    matches = match_terms(inputs.corpus, [row.entity for row in members], other_terms)
    explanations = {term: _explain_term(term, rows, inputs, suggestions, matches) for term in options.explain}
    rows = _rank_rows(rows, inputs.corpus.text, matches, suggestions.graph)
    # The final list never replaces a file that holds the only record of other rows.
    kept_rows = read_output_lexicon(options)
    is_final = not options.iterations and all(row.is_member for row in kept_rows)
    if is_final:
        rows = [replace(row, mark=row.verdict.name.lower()) for row in rows if row.is_member]
    if not options.explain:
        if options.out:
            write_lexicon(options.out, rows, include_backups=bool(kept_rows) or not is_final)
        if options.spacy_patterns or options.annotations:
            _warn_of_shared_members(rows, members, log)
            _write_exports(options, files, inputs.corpus.text, members, matches)
    return RoundResult(rows, suggestions, explanations, is_final)


def _select_unique_members(rows: list[LexiconRow]) -> list[LexiconRow]:
    """Return one row for each member: that of the first of its categories in the lexicon."""
    category_indices = {category: index for index, category in enumerate(dict.fromkeys(row.key[0] for row in rows))}
    members: dict[str, LexiconRow] = {}
    for row in sorted((row for row in rows if row.is_member), key=lambda row: category_indices[row.key[0]]):
        members.setdefault(row.key[1], row)
    return list(members.values())


def _warn_of_shared_members(rows: list[LexiconRow], members: list[LexiconRow], log: Callable[[str], None]) -> None:
    categories = {row.key[1]: row.category for row in members}
    for row in rows:
        if row.is_member and (category := categories[row.key[1]]) != row.category:
            log(f"Warning: {row.entity!r} is in both {category} and {row.category}. It is exported as {category}.")


def _write_exports(
    options: ExpandOptions, files: list[Path], text: TokenizedCorpus, members: list[LexiconRow], matches: TermMatches
) -> None:
    def read_passages() -> Iterator[Passage]:
        return locate_mentions(read_documents(files, make_reader_options(options)), text, matches.select_tagged())

    if options.spacy_patterns:
        write_ruler_patterns(options.spacy_patterns, members, read_passages(), matches.sentence_case_terms)
    if options.annotations:
        write_annotations(options.annotations, members, read_passages())


def _rank_rows(rows: list[LexiconRow], text: TokenizedCorpus, matches: TermMatches, graph: Graph) -> list[LexiconRow]:
    """Return `rows` deduplicated and sorted by category and MARK_ORDER, with their computed columns filled in."""
    by_category: dict[str, dict[str, LexiconRow]] = {}
    for row in rows:
        by_category.setdefault(row.key[0], {}).setdefault(row.key[1], row)
    ranked_rows, finder = [], EntityFinder(graph)
    counts, examples = count_mentions(matches), find_examples(text, matches.mentions)
    for category_rows in by_category.values():
        entity_ids = {row.entity: finder.find(row.entity) for row in category_rows.values() if not row.is_rejected}
        support = find_supporting_patterns(graph, {entity for entity in entity_ids.values() if entity is not None})
        for rank, row in enumerate(sorted(category_rows.values(), key=lambda row: MARK_ORDER.index(row.verdict)), 1):
            if (entity := entity_ids.get(row.entity)) is not None:
                row = replace(row, patterns=support[entity])
            example, mention_count = examples.get(row.key[1], row.example), counts.get(row.key[1], 0)
            ranked_rows.append(replace(row, rank=rank, example=example, mention_count=mention_count))
    return ranked_rows


def _explain_term(
    term: str, rows: list[LexiconRow], inputs: SuggestionInput, suggestions: Suggestions, matches: TermMatches
) -> list[str]:
    text, key = inputs.corpus.text, fold_name(term)
    edited_rows = [row for row in rows if row.key[1] == key and row.is_edited]
    starts, _ = group_mentions_by_name(matches.mentions).get(key, ((), ()))
    if not len(starts):
        return describe_missing_terms([term], text)
    frequency = "once" if len(starts) == 1 else f"{len(starts):,} times"
    lines = [f"{term!r} is in the corpus {frequency}, as in: {find_examples(text, matches.mentions)[key]}"]
    if decided_rows := [row for row in edited_rows if row.verdict != ReviewMark.REJECTED]:
        return lines + [
            f"It is your row in {row.category}, marked {row.mark or 'with a note'}." for row in decided_rows
        ]
    if inputs.allowed_candidates and fold_name(term) not in map(fold_name, inputs.allowed_candidates):
        return [*lines, "It is no candidate: it is not in your list, or not tagged in the corpus."]
    return lines + suggestions.explain(term)


def format_summary(result: RoundResult) -> Iterator[str]:
    """Yield one summary line per category."""
    for category in dict.fromkeys(row.category for row in result.rows):
        rows = [row for row in result.rows if row.category == category]
        marks = (row.verdict.name.lower().replace("no_category", "junk") for row in rows if row.is_edited)
        new_entities = [row.entity for row in rows if not row.is_edited]
        counts = [*(f"{count} {mark}" for mark, count in Counter(marks).items()), f"{len(new_entities)} new"]
        if category in result.suggestions.exhausted:
            counts.append("exhausted")
        heading, sample = (
            f"{category} ({', '.join(counts)})",
            [*new_entities[:6], "..."] if len(new_entities) > 6 else new_entities,
        )
        yield f"{heading}: {', '.join(sample)}" if sample else heading
    if result.suggestions.exhausted:
        yield "An exhausted category has no more likely candidates. --set min_confidence=0 shows the unlikely ones."
