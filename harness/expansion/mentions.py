"""Defines the mentions of a lexicon's terms. The counts, the examples and both exports use these."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus, group_mentions_by_name
from harness.expansion.corpus.tokenizer import LoadedCorpus
from harness.expansion.corpus.vocabulary import WordKind
from harness_datasets.readers.name_matching import fold_name
from harness_datasets.text.tokens import Mentions

MODIFIER_KINDS = (WordKind.JOINER, WordKind.NOUN, WordKind.ADJECTIVE, WordKind.OTHER)
HEAD_KINDS = (WordKind.JOINER, WordKind.NOUN, WordKind.OTHER)
"""A term that follows a modifier or precedes a head is probably part of a longer phrase."""


class TermMatches(NamedTuple):
    mentions: Mentions
    """Every occurrence, including nested ones. The members are first in `mentions.names`."""
    member_count: int
    sentence_case_terms: set[str]
    """The terms whose only capital is explained by the start of a sentence wherever the corpus has it."""

    def select_tagged(self) -> Mentions:
        """Return the members' mentions in corpus order, without overlaps. As in spaCy, the longest wins."""
        return _remove_overlaps(self.mentions.select(self.mentions.entities < self.member_count))


def match_terms(corpus: LoadedCorpus, members: Sequence[str], other_terms: Sequence[str] = ()) -> TermMatches:
    """Return the mentions of `members` and `other_terms`, ignoring case unless it distinguishes two words.

    Case distinguishes "AIDS" from "aids", and "Turkey" from "turkey". The decision holds for every occurrence of a
    spelling, so that a list of spellings can reproduce it.
    """
    text, names = corpus.text, [*members, *other_terms]
    mentions = replace(text.find_mentions([name.lower() for name in names]), names=names)
    order = np.argsort(mentions.entities, kind="stable")
    groups = np.split(order, mentions.count_by_entity().cumsum()[:-1])
    # Lines in capitals say nothing about case, and their mentions always count.
    cased_groups = {
        index: group[~corpus.is_lowercased[mentions.starts[group]]]
        for index, group in enumerate(groups)
        if len(group) and names[index] != names[index].lower()
    }
    is_name = _find_deliberate_capitals(text)
    usages = {index: _count_usages(text, mentions.starts[group], is_name) for index, group in cased_groups.items()}
    acronyms = [
        index for index in usages if index < len(members) and names[index].isupper() and " " not in names[index]
    ]
    # A user who types everything in capitals means no acronyms.
    has_acronyms = 2 * sum(_count_name_uses(names[index], usages[index]) > 0 for index in acronyms) >= len(acronyms) > 0
    is_kept, sentence_case_terms = np.ones(len(order), bool), set()
    for index, group in cased_groups.items():
        name, usage = names[index], usages[index]
        excluded_ids = _list_other_words(name, usage, text.language, has_acronyms)
        is_kept[group] = ~np.isin(text.tokens.ids[mentions.starts[group]], excluded_ids)
        is_function_word = any(word.is_function_word for word in usage) and " " not in name
        if usage and name[1:] == name[1:].lower() and not (_count_name_uses(name, usage) or is_function_word):
            sentence_case_terms.add(name)
    return TermMatches(mentions.select(is_kept), len(members), sentence_case_terms)


class _WordUsage(NamedTuple):
    """One spelling of the first token of a term's mentions."""

    word_id: int
    spelling: str
    kind: int
    mention_count: int
    name_count: int
    """The number of mentions in which its capitals are deliberate."""

    @property
    def is_function_word(self) -> bool:
        return self.kind in (WordKind.FUNCTION, WordKind.LINK)


def _find_deliberate_capitals(text: TokenizedCorpus) -> np.ndarray:
    """Return a mask of the positions with a capital that no sentence start, bullet, quote or heading explains."""
    ids, words = text.tokens.ids, text.words
    is_lower = np.array([word[:1].islower() for word in words.spellings])[ids]
    has_lower_case = np.logical_or.reduceat(is_lower, text.tokens.sentence_starts[:-1])
    follows_word = np.roll(((words.kinds >= WordKind.POSSESSIVE) | words.match_spellings(","))[ids], 1)
    is_deliberate = words.has_inner_capital[ids] | (text.is_capitalised & follows_word)
    return is_deliberate & np.insert(np.repeat(has_lower_case, text.sentence_lengths), 0, False)


def _count_usages(text: TokenizedCorpus, starts: np.ndarray, is_name: np.ndarray) -> list[_WordUsage]:
    word_ids, inverse, counts = np.unique(text.tokens.ids[starts], return_inverse=True, return_counts=True)
    name_counts = np.bincount(inverse[is_name[starts]], minlength=len(word_ids))
    return [
        _WordUsage(word_id, text.words.spellings[word_id], text.words.kinds[word_id], count, name_count)
        for word_id, count, name_count in zip(word_ids.tolist(), counts.tolist(), name_counts.tolist(), strict=True)
    ]


def _count_name_uses(name: str, usage: list[_WordUsage]) -> int:
    return sum(word.name_count for word in usage if name.startswith(word.spelling))


def _list_other_words(name: str, usage: list[_WordUsage], language: str, has_acronyms: bool) -> list[int]:
    """Return the ids of the spellings in `usage` that are ordinary words, and so no mentions of the one-word `name`."""
    if " " in name:
        return []
    name_count = _count_name_uses(name, usage)
    lower_count = sum(word.mention_count for word in usage if word.spelling.islower())
    is_case_sensitive = (name_count or has_acronyms) if name.isupper() else name_count >= max(lower_count, 1)
    excluded_ids = []
    for word in usage:
        if name.startswith(word.spelling) or word.spelling.isupper():
            continue
        is_unknown = language == "en" and word.kind == WordKind.OTHER  # "hiv" can only be "HIV".
        is_capitalised_name = 2 * word.name_count >= word.mention_count  # "Paris" is "PARIS".
        is_function_word = word.is_function_word and len(word.spelling) == len(name)
        if is_function_word or (is_case_sensitive and not is_unknown and not is_capitalised_name):
            excluded_ids.append(word.word_id)
    return excluded_ids


def _remove_overlaps(mentions: Mentions) -> Mentions:
    mentions = mentions.select(np.argsort(mentions.starts, kind="stable"))
    starts, ends = mentions.starts, mentions.ends
    is_kept = np.ones(len(starts), bool)
    is_kept[1:] = starts[1:] >= np.maximum.accumulate(ends)[:-1]
    is_kept[:-1] &= ends[:-1] <= starts[1:]
    overlapping, covered = np.flatnonzero(~is_kept), set[int]()
    for index in overlapping[np.argsort((starts - ends)[overlapping], kind="stable")].tolist():
        if covered.isdisjoint(positions := range(starts[index], ends[index])):
            covered.update(positions)
            is_kept[index] = True
    return mentions.select(is_kept)


def _find_nested(mentions: Mentions, containers: Mentions) -> np.ndarray:
    """Return a mask of the `mentions` that lie inside a longer one of `containers`."""
    order = np.argsort(containers.starts)
    starts, max_ends = containers.starts[order], np.maximum.accumulate(np.insert(containers.ends[order], 0, 0))
    extends_left = max_ends[np.searchsorted(starts, mentions.starts, side="left")] >= mentions.ends
    return extends_left | (max_ends[np.searchsorted(starts, mentions.starts, side="right")] > mentions.ends)


def count_mentions(matches: TermMatches) -> dict[str, int]:
    """Return, by folded term, the number of tagged mentions, or for a non-member those outside longer members."""
    tagged, others = matches.select_tagged(), matches.mentions.select(matches.mentions.entities >= matches.member_count)
    counts = tagged.count_by_entity() + others.select(~_find_nested(others, tagged)).count_by_entity()
    return {fold_name(name): count for name, count in zip(tagged.names, counts.tolist(), strict=True) if count}


def find_examples(text: TokenizedCorpus, mentions: Mentions) -> dict[str, str]:
    """Return a sentence for each folded term, if possible one in which it is no part of a longer phrase."""
    before, after = mentions.starts - 1, mentions.ends
    penalties = 3 * _find_nested(mentions, mentions)
    penalties += np.isin(text.kinds[before], MODIFIER_KINDS) | text.is_proper[before]
    penalties += np.isin(text.kinds[after], HEAD_KINDS) | text.is_proper[after]
    min_penalties = np.full(len(mentions.names), penalties.max(initial=0))
    np.minimum.at(min_penalties, mentions.entities, penalties)
    best_mentions = group_mentions_by_name(mentions.select(penalties == min_penalties[mentions.entities]))
    return {name: text.get_example(*spans) for name, spans in best_mentions.items()}
