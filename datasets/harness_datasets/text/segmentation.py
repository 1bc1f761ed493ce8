"""Rule-based splitting of text into sentences and words. Each Chinese or Japanese character is a word."""

import itertools
import re
from collections.abc import Iterator, Sequence
from statistics import median

HAN_RANGES = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
KANA_RANGES = "\u3040-\u30ff"
UNSPACED_RANGES = KANA_RANGES + HAN_RANGES
_COMBINING_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # Parts of words that \w leaves out.
_RUN = rf"(?:[^\W{UNSPACED_RANGES}]+|[{_COMBINING_MARKS}])++"
_WORD = re.compile(
    rf"""[A-Za-z]++(?=\ )                          # fast path
    | (?:[A-Za-z]\.){{2,}}+(?!\w)                  # U.S.
    | ['’][sS]\b
    | {_RUN}(?:(?:[-.&]|['’](?![sS]\b)|(?<=\d)[,:/](?=\d)){_RUN})*+(?:\+\+|\#(?!\w))?   # M-16, 7.62, O'Hara, C++
    | \S""",
    re.VERBOSE,
)
_SENTENCE_END = re.compile(r"""(?<![.!?])[.!?]++["'”’)\]]*\s+|[。！？]+[”’」』）]*""")
_ABBREVIATION = re.compile(
    r"(?:^|[\s(.])(?:[^\W\d]|mrs?|ms|dr|prof|st|mt|gen|col|lt|sgt|capt|maj|gov|sen|rev|jr|sr|vs|fig|al)\.\s+$",
    re.IGNORECASE,
)
_WIDE = re.compile(f"[{UNSPACED_RANGES}\u3000-\u303f\uff00-\uffef]")
_SENTENCE_TERMINATORS = '.!?。"”'
WRAP_WIDTHS = range(30, 133)


def split_words(sentence: str) -> list[str]:
    return _WORD.findall(sentence)


def join_words(words: Sequence[str]) -> str:
    """Returns `words` joined by spaces, except beside a character of a script that uses none."""
    text = " ".join(words)
    if text.isascii() or len(words) < 2:
        return text
    return words[0] + "".join(_get_separator(left, right) + right for left, right in itertools.pairwise(words))


def is_unspaced(word: str) -> bool:
    return _WIDE.match(word) is not None


def split_sentences(text: str) -> Iterator[str]:
    """Yields the sentences of `text`. A line break always ends a sentence."""
    for line in filter(None, (" ".join(line.split()) for line in text.splitlines())):
        start = 0
        for end in _SENTENCE_END.finditer(line):
            if not _ABBREVIATION.search(line, max(start, end.start() - 6), end.end()):
                yield line[start : end.end()].strip()
                start = end.end()
        if start < len(line):
            yield line[start:]


def is_wrapped(texts: Sequence[str]) -> bool:
    """Returns whether `texts` are hard-wrapped to a fixed width, rather than having one record per line."""
    pairs = (pair for text in texts for lines in _split_paragraphs(text) for pair in itertools.pairwise(lines))
    breaks = [(previous, line) for previous, line in pairs if line[0] not in "|-*`"]  # Skip tables and bullets.
    if not breaks:
        return False
    margin = sorted(_get_display_width(previous) for previous, _ in breaks)[len(breaks) * 19 // 20]
    # A wrapped line has no room for the next word, and its sentence usually continues on the next line.
    full_breaks = [
        (previous, line)
        for previous, line in breaks
        if _get_display_width(previous) + len(line.split()[0]) >= 0.85 * margin
    ]
    continued_count = sum(
        previous[-1] not in _SENTENCE_TERMINATORS and line[0].isalpha() and (line.isupper() or not line[0].isupper())
        for previous, line in full_breaks
    )
    # Records may be of one width too, but they are seldom punctuated as sentences.
    sentence_count = sum(len(_SENTENCE_END.findall(text + " ")) for text in texts)
    return (
        margin in WRAP_WIDTHS
        and 2 * len(full_breaks) > len(breaks)
        and continued_count > 0.4 * len(full_breaks)
        and 12 * sentence_count > len(breaks)
    )


def unwrap_lines(text: str, *, include_lists: bool) -> str:
    """Returns `text` with each paragraph on one line. Lists keep their line breaks unless `include_lists` is set."""
    return "\n".join(
        _join_lines(lines) if include_lists or not _is_list(lines) else "\n".join(lines)
        for lines in _split_paragraphs(text)
    )


def _split_paragraphs(text: str) -> Iterator[list[str]]:
    lines = (" ".join(line.split()) for line in text.splitlines())
    return (list(paragraph) for has_text, paragraph in itertools.groupby(lines, bool) if has_text)


def _is_list(lines: list[str]) -> bool:
    widths = list(map(_get_display_width, lines))
    # A first line is often short because of an indent or a dateline.
    is_ragged = median(widths[1:-1] or widths[:1]) < 0.75 * min(max(widths), WRAP_WIDTHS.stop)
    return max(widths) < WRAP_WIDTHS.start or (is_ragged and lines[-1][-1] not in _SENTENCE_TERMINATORS)


def _join_lines(lines: list[str]) -> str:
    return lines[0] + "".join(
        line if previous.endswith("-") and previous[-2:-1].isalnum() else _get_separator(previous, line) + line
        for previous, line in itertools.pairwise(lines)
    )


def _get_display_width(line: str) -> int:
    return len(line) + (0 if line.isascii() else len(_WIDE.findall(line)))


def _get_separator(left: str, right: str) -> str:
    return "" if is_unspaced(left[-1]) or is_unspaced(right) else " "


_ENGLISH_FUNCTION_WORDS = """
a an the this that these those some any each every either neither no all both few many much more most less least
several other others another such own same i me my mine myself we us our ours ourselves you your yours yourself
yourselves he him his himself she her hers herself it its itself they them their theirs themselves one ones someone
somebody something anyone anybody anything everyone everybody everything nobody nothing none who whom whose which what
whoever whatever whichever when whenever where wherever whereby why how be am is are was were been being have has had
having do does did done doing will would shall should can cannot could may might must ought about above across after
against along alongside amid among amongst around as at before behind below beneath beside besides between beyond by
despite down during except for from in inside into like near of off on onto out outside over past per since than
through throughout till to toward towards under underneath unlike until up upon versus via with within without and or
but nor so yet if because although though unless whereas whether while not also there here then thus hence therefore
however very too just only even still again ever never yes etc e.g e.g. i.e i.e. mr mrs ms 's two three four five six
seven eight nine ten
"""
FUNCTION_WORDS = frozenset(_ENGLISH_FUNCTION_WORDS.split())
