"""Every reader refuses a file whose decompressed size exceeds the limit."""

import bz2
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness_datasets.catalog import load_dataset
from harness_datasets.readers import size_limit
from harness_datasets.readers.documents import read_texts
from harness_datasets.readers.query_lists import read_query_list
from harness_datasets.readers.seed_lists import read_seed_list
from harness_datasets.readers.vectors import read_vectors
from harness_datasets.support.errors import InputError

READERS = {
    "text": lambda path: next(read_texts([path])),
    "dataset": lambda path: load_dataset(str(path)),
    "seeds": read_seed_list,
    "queries": read_query_list,
    "vectors": lambda path: read_vectors(path, {"a"}),
}


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(size_limit, "MAX_TEXT_BYTES", 10_000)


@pytest.mark.parametrize("reader", READERS)
def test_oversized_file_is_refused(write, reader):
    half = b"a 1\n" * 1300
    # The trailer of a gzip file with two members gives only the size of the second.
    for path in (write("c.txt", half * 2), write("c.txt.gz", gzip.compress(half) * 2)):
        with pytest.raises(InputError, match=f"{path.name} has more than .* GB of text"):
            READERS[reader](path)


def test_limit_is_inclusive_and_covers_all_files_together(write):
    files = [write(f"{name}.txt.gz", gzip.compress(b"word " * 1000)) for name in "abc"]
    assert len(list(read_texts(files[:2]))) == 2
    with pytest.raises(InputError, match=r"c\.txt\.gz and the files before it have more than"):
        next(read_texts(files))


def test_repeated_parquet_values_count_every_time(tmp_path):
    pq.write_table(pa.table({"text": ["word " * 20] * 200}), path := tmp_path / "c.parquet")
    assert path.stat().st_size < 2000
    for reader in ("text", "dataset"):
        with pytest.raises(InputError, match="GB of text"):
            READERS[reader](path)


def test_other_compressions_are_refused(write):
    with pytest.raises(InputError, match="other than gzip"):
        READERS["text"](write("c.txt.bz2", bz2.compress(b"word")))
