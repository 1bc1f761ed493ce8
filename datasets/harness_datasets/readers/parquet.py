"""Parquet files as records, read in batches."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_datasets.support.errors import InputError

BATCH_ROWS = 64


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".parq", ".pq")


def read_batches(path: Path) -> Iterator[Any]:
    """Yield the rows of `path` as Arrow record batches."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            yield from pq.ParquetFile(stream).iter_batches(BATCH_ROWS, use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def read_parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield each row of `path`. Class ids are replaced by their names, if the file has Hugging Face's metadata."""
    class_names = None
    for batch in read_batches(path):
        if class_names is None:
            class_names = _get_class_names(batch.schema.metadata or {})
        try:
            records = batch.to_pylist()
        except (ValueError, OverflowError) as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None
        for record in records:
            for field, names in class_names.items():
                if isinstance(record.get(field), list):
                    record[field] = [names.get(str(class_id), class_id) for class_id in record[field]]
            yield record


def _get_class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[str, str]]:
    """Return the name of each class id, for each column that `metadata` declares as a list of class labels."""
    class_names = {}
    with suppress(KeyError, ValueError, TypeError, AttributeError):
        for field, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            element = feature[0] if isinstance(feature, list) else feature.get("feature", {})
            if isinstance(element, dict) and element.get("_type") == "ClassLabel":
                class_names[field] = {str(class_id): name for class_id, name in enumerate(element["names"])}
    return class_names
