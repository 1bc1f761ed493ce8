"""Word vectors in the text formats of GloVe and word2vec."""

import re
from collections.abc import Container
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode

import numpy as np

from harness_datasets.readers.name_matching import normalize_text
from harness_datasets.readers.read_report import NoteCallback, ReadReport, emit_reports
from harness_datasets.readers.size_limit import MAX_TEXT_BYTES
from harness_datasets.readers.text_files import peek_sample, read_lines
from harness_datasets.support.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_vectors(
    path: Path, vocabulary: Container[str], note: NoteCallback | None = None
) -> tuple[dict[str, np.ndarray], int]:
    """Return the vectors in `path` whose lower-cased key is in `vocabulary`, and their width.

    Of keys that differ only in case, the first is kept. A key may contain spaces, so rows are split from the right.
    word2vec's `_` in a phrase is read as a space.
    """
    vectors: dict[str, np.ndarray] = {}
    # Published vector files may exceed the limit on text, but they do not compress to a tenth of it.
    check_size = path.stat().st_size < MAX_TEXT_BYTES / 10
    # word2vec cuts long keys at a byte, which may be inside a character.
    sample, lines = peek_sample(read_lines(path, errors="replace", check_size=check_size), len)
    rows = [line.split() for line in sample if line.split()]
    has_header = len(rows[0]) == 2 and "".join(rows[0]).isdecimal()
    width = int(rows[0][1]) if has_header else mode(len(list(takewhile(_NUMBER.fullmatch, row[:0:-1]))) for row in rows)
    if not width:
        raise InputError(f"{path}: expected a word and then numbers, separated by spaces, on each line.")
    read_report = ReadReport(path, f"word vectors of {width} numbers")
    for number, line in islice(((n, line) for n, line in enumerate(lines, 1) if line.strip()), has_header, None):
        key, *values = line.rsplit(maxsplit=width)
        key = normalize_text(key.lower())
        key = key if key in vocabulary else key.replace("_", " ")
        if len(values) < width or "\ufffd" in key:
            read_report.skip_row(number, f"expected a word in UTF-8 and {width} numbers")
        elif key in vocabulary and key not in vectors:
            if all(map(_NUMBER.fullmatch, values)) and np.isfinite(vector := np.array(values, np.float32)).all():
                vectors[key] = vector
            else:
                read_report.skip_row(number, "the vector holds text, NaN or infinity")
    emit_reports([read_report], note)
    return vectors, width
