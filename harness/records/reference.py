"""The reference records: trials of the built-in methods that ship with the package, without entity names."""

from __future__ import annotations

import gzip
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from harness.records.record import Record, Status, TrialSpec
from harness_datasets.support.files import atomic_write
from harness_datasets.support.hashes import compute_digest

if TYPE_CHECKING:
    import pyarrow as pa

REFERENCE_DIRECTORY = Path(__file__).with_name("reference_data")
_RECORDS_SUFFIX = ".json.gz"


@dataclass(frozen=True, kw_only=True)
class ReferenceRecord(Record):
    """A shipped trial. It has no times, and each of its seed entities is an empty string."""

    seed_digest: str
    release: str
    """The version of the package that wrote it."""


def get_seed_digest(record: Record) -> str:
    """Return a hash that is equal for two trials exactly when they start from the same seed entities."""
    if isinstance(record, ReferenceRecord):
        return record.seed_digest
    return compute_digest(list(record.seed_entities.values()))


class ReferenceStore:
    """For each dataset, a compressed JSON file of records and a Parquet file of their final picks."""

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = directory or REFERENCE_DIRECTORY
        self._pick_ranges: dict[str, tuple[str, int, int]] = {}
        """By trial key: its dataset, and the offset and number of its rows in that dataset's picks."""
        self._picks_by_dataset: dict[str, pa.Table] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._pick_ranges

    def read_records(self) -> list[Record]:
        records: list[Record] = []
        for path in sorted(self._directory.glob(f"*{_RECORDS_SUFFIX}")):
            content, dataset = json.loads(gzip.decompress(path.read_bytes())), path.name.removesuffix(_RECORDS_SUFFIX)
            offset = 0
            for row in content["rows"]:
                setting = TrialSpec(**row["setting"])
                for repeat, trial in enumerate(row["trials"]):
                    key, pick_count = f"reference-{setting.identity}-{repeat}", sum(trial["tally"]["picks"])
                    self._pick_ranges[key] = dataset, offset, pick_count
                    offset += pick_count
                    records.append(
                        ReferenceRecord(
                            key=key,
                            setting=setting,
                            repeat=repeat,
                            random_seed=repeat,
                            status=Status.DONE,
                            seed_entities={category: [""] * size for category, size in trial["seed_counts"].items()},
                            seed_digest=trial["seed_digest"],
                            tally=trial["tally"],
                            release=content["release"],
                        )
                    )
        return records

    def read_picks(self, key: str) -> pa.Table:
        """Return the final picks of a trial from `read_records`, without `entity`, `rank`, `score` or yields."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        dataset, offset, pick_count = self._pick_ranges[key]
        if dataset not in self._picks_by_dataset:
            with pq.ParquetFile(self._directory / f"{dataset}.parquet") as file:
                table = file.read()
            self._picks_by_dataset[dataset] = table.append_column("final", pa.repeat(True, len(table)))
        return self._picks_by_dataset[dataset].slice(offset, pick_count)

    def write(self, dataset: str, rows: Sequence[Sequence[Record]], read_picks: Callable[[str], pa.Table]) -> None:
        """Replace the files of `dataset`. Each of `rows` has the finished repeats 0, 1, 2 and so on of one setting."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        content = {
            "release": version("ese-harness"),
            "rows": [{"setting": asdict(row[0].setting), "trials": list(map(_anonymize_trial, row))} for row in rows],
        }
        picks = pa.concat_tables(_anonymize_picks(read_picks(record.key)) for row in rows for record in row)
        with atomic_write(self._directory / f"{dataset}.parquet") as stream:
            pq.write_table(picks, stream, compression="zstd", compression_level=19)
        with atomic_write(self._directory / f"{dataset}{_RECORDS_SUFFIX}") as stream:
            stream.write(gzip.compress(json.dumps(content, separators=(",", ":")).encode(), mtime=0))


def _anonymize_trial(record: Record) -> dict[str, object]:
    return {
        "seed_counts": {category: len(names) for category, names in record.seed_entities.items()},
        "seed_digest": get_seed_digest(record),
        "tally": record.tally,
    }


def _anonymize_picks(picks: pa.Table) -> pa.Table:
    """Return the label columns of the final `picks`, sorted so that they compress well."""
    sort_columns = ["category", "iteration", "correct", "held_back"]
    final_picks = picks.filter(picks["final"]).select([*sort_columns, "gold"])
    return final_picks.sort_by([(name, "ascending") for name in sort_columns])
