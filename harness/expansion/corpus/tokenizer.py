"""Tokenizes a user's files, with spaCy and with jieba for Chinese, and caches the result."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness.expansion.corpus.vocabulary import CorpusVocabulary, WordKind, classify_words
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.readers.documents import read_tagged_names, read_texts
from harness_datasets.readers.read_report import ReaderOptions
from harness_datasets.readers.size_limit import check_text_size
from harness_datasets.support.cache import Arrays, get_or_compute_arrays
from harness_datasets.support.errors import InputError
from harness_datasets.support.hashes import compute_digest, compute_file_digest
from harness_datasets.support.terminal import show_progress
from harness_datasets.text.language import guess_language
from harness_datasets.text.segmentation import HAN_RANGES, is_unspaced
from harness_datasets.text.tokens import BOUNDARY, Tokens

BATCH_CHARACTERS = 100_000
MAX_SENTENCE_TOKENS = 500
MAX_WORD_LENGTH = 200
"""spaCy's time grows with the square of a word's length, so a longer one is cut."""
EXTERNAL_SEGMENTER_LANGUAGES = ("zh", "ja", "ko", "th", "vi")
"""spaCy needs another package to tokenize these languages."""
_UNSPACED_RUN = re.compile(
    f"([{HAN_RANGES}]+)|([\u3041-\u309f]+)|[\u30a1-\u30fa\u30fc]+|[\u3000-\u303f\u30fb\uff01-\uff0f\uff1a-\uff20]"
)
JIEBA_KINDS = dict.fromkeys("cdepruyf", WordKind.FUNCTION) | {
    "v": WordKind.VERB,
    "a": WordKind.ADJECTIVE,
    "b": WordKind.ADJECTIVE,
}
"""By the first letter of a tag. Any other is taken for a noun."""


class LoadedCorpus(NamedTuple):
    text: TokenizedCorpus
    tagged_names: list[str]
    """The names that a tagged corpus marks. Their tags are not read."""
    notes: list[str]
    digest: str
    is_lowercased: np.ndarray
    """True at the positions of `text` whose line was in capitals."""


def read_corpus(
    files: list[Path], reader_options: ReaderOptions, language: str | None, required_names: Sequence[str]
) -> LoadedCorpus:
    """Returns the tokenized `files`. If jieba merges one of `required_names` into a longer word, it is split out."""
    check_text_size(files)
    contents = [(file.name, compute_file_digest(file)) for file in files]

    def load_cached(split_names: list[str]) -> LoadedCorpus:
        key = compute_digest(
            compute_fingerprint(_tokenize_files),
            version("spacy"),
            contents,
            asdict(reader_options),
            language,
            split_names,
        )
        arrays = get_or_compute_arrays(
            "texts", key, lambda: _tokenize_files(files, reader_options, language, split_names)
        )
        metadata = json.loads(arrays["about"].tobytes())
        words = CorpusVocabulary(metadata["words"], arrays["kinds"])
        text = TokenizedCorpus(Tokens(arrays["ids"], words.spellings), arrays["glued"], words, metadata["language"])
        return LoadedCorpus(text, metadata["tagged"], metadata["notes"], key, arrays["lowercased"])

    corpus = load_cached([])
    unspaced = sorted({name for name in (*required_names, *corpus.tagged_names) if any(map(is_unspaced, name))})
    missing = [
        name
        for name, count in zip(unspaced, corpus.text.find_mentions(unspaced).count_by_entity(), strict=True)
        if not count
    ]
    return load_cached(missing) if missing else corpus


def _tokenize_files(
    files: list[Path], reader_options: ReaderOptions, language: str | None, split_names: list[str]
) -> Arrays:
    from spacy.attrs import ORTH, SENT_START, SPACY

    notes, normalizer = list[str](), _LineNormalizer(split_names)
    batches = normalizer.iter_batches(read_texts(files, reader_options, notes.append))
    first = next(batches, None)
    if first is None:
        raise InputError(f"{files[0]} is empty." if len(files) == 1 else f"No file beside {files[0]} has any text.")
    if not language:
        language = guess_language(first[0])
        notes.append(f"The language is taken to be {language!r}; --language names another.")
    nlp = _build_pipeline(language)
    id_by_orth, size = {nlp.vocab.strings.add(""): BOUNDARY}, 0
    ids, glued, lowercased = [np.array([BOUNDARY], np.int32)], [np.array([False])], [np.array([False])]
    with show_progress("Reading", sum(file.stat().st_size for file in files)) as update_progress:
        for batch, lowercased_lines in chain([first], batches):
            orths, spaced, starts_sentence = nlp(batch).to_array([ORTH, SPACY, SENT_START]).T
            is_word = orths != nlp.vocab.strings.add("\n")
            # Without a space after it, a full stop may be part of a name, as in "System.IO".
            starts_sentence = (((starts_sentence == 1) & np.roll(spaced != 0, 1)) | np.roll(~is_word, 1))[is_word]
            starts_sentence[0] = True
            starts_sentence |= (
                np.arange(len(starts_sentence)) - np.flatnonzero(starts_sentence)[starts_sentence.cumsum() - 1]
            ) % MAX_SENTENCE_TOKENS == 0
            distinct, inverse = np.unique(orths[is_word], return_inverse=True)
            known = np.array([id_by_orth.setdefault(orth, len(id_by_orth)) for orth in distinct.tolist()], np.int32)
            ends = [*np.flatnonzero(starts_sentence)[1:], len(starts_sentence)]
            ids.append(np.insert(known[inverse], ends, BOUNDARY))
            glued.append(np.insert(spaced[is_word] == 0, ends, False))
            lowercased.append(np.insert(np.array(lowercased_lines)[np.cumsum(~is_word)[is_word]], ends, False))
            size += len(batch)
            update_progress(size)
    words, all_ids = [nlp.vocab.strings[orth] for orth in id_by_orth], np.concatenate(ids)
    unspaced = np.array([is_unspaced(word) for word in words])[all_ids]
    if normalizer.uppercase_count:
        notes.append(f"{normalizer.uppercase_count:,} lines in capitals were read in lower case.")
    metadata = {
        "words": words,
        "language": language,
        "notes": notes,
        "tagged": read_tagged_names(files, reader_options),
    }
    return {
        "ids": all_ids,
        "glued": np.concatenate(glued) | unspaced | np.roll(unspaced, -1),
        "lowercased": np.concatenate(lowercased),
        "kinds": classify_words(words, language, nlp.Defaults.stop_words, normalizer.kinds),
        "about": np.frombuffer(json.dumps(metadata).encode(), np.uint8),
    }


class _LineNormalizer:
    """Normalizes lines for a tokenizer that splits at spaces first."""

    def __init__(self, split_names: Collection[str]) -> None:
        self.uppercase_count, self.kinds = 0, dict[str, WordKind]()
        names = "|".join(map(re.escape, sorted(split_names, key=len, reverse=True)))
        self._split_pattern = re.compile(names) if names else None

    def iter_batches(self, blocks: Iterator[str]) -> Iterator[tuple[str, list[bool]]]:
        """Yields batches of normalized lines, each with whether each of its lines was in capitals."""
        batch, lowercased_lines, size = list[str](), list[bool](), 0
        for line in (line for block in blocks for line in block.split("\n")):
            # Capitals mark no names there. A short line in capitals may well be a name.
            is_uppercase = line.isupper() and len(line.split(maxsplit=3)) > 3 and not _UNSPACED_RUN.search(line)
            if is_uppercase:
                line, self.uppercase_count = line.lower(), self.uppercase_count + 1
            if not line.isascii():
                line = self._split_pattern.sub(r" \g<0> ", line) if self._split_pattern else line
                line = _UNSPACED_RUN.sub(self._segment_run, line)
            line = " ".join(
                re.findall(rf"\S{{1,{MAX_WORD_LENGTH}}}", line) if len(line) > MAX_WORD_LENGTH else line.split()
            )
            for piece in re.findall(rf"\S.{{0,{BATCH_CHARACTERS}}}\S*", line) if line[BATCH_CHARACTERS:] else [line]:
                if piece:
                    batch.append(piece)
                    lowercased_lines.append(is_uppercase)
                if (size := size + len(piece)) > BATCH_CHARACTERS:
                    yield "\n".join(batch), lowercased_lines
                    batch, lowercased_lines, size = [], [], 0
        if batch:
            yield "\n".join(batch), lowercased_lines

    def _segment_run(self, run: re.Match[str]) -> str:
        import rjieba

        han, hiragana = run.groups()
        if hiragana:
            self.kinds[hiragana] = WordKind.LINK if len(hiragana) < 3 else WordKind.VERB
        tagged = rjieba.tag(han) if han else []
        for word, tag in tagged:
            self.kinds.setdefault(word, WordKind.NOUN if tag.endswith("n") else JIEBA_KINDS.get(tag[:1], WordKind.NOUN))
        return f" {' '.join(word for word, _ in tagged) or run[0]} "


def _build_pipeline(language: str) -> Any:
    import spacy

    try:
        nlp = spacy.blank("xx" if language in EXTERNAL_SEGMENTER_LANGUAGES else language)
    except ImportError:
        raise InputError(f"spaCy has no language {language!r}. Give a code such as en or de, or xx for any.") from None
    infixes = [*(nlp.Defaults.infixes or ()), r"(?<=\w\w)[.!?](?=[A-Z][a-z])"]  # A space that was not typed.
    nlp.tokenizer.infix_finditer = spacy.util.compile_infix_regex(infixes).finditer
    nlp.tokenizer.max_cache_size = 1_000_000
    nlp.add_pipe("sentencizer")
    return nlp
