"""The bundled `wordnet` graph: counts, not sentences, as compressed JSON."""

import json
import lzma
from pathlib import Path

from harness_datasets.dataset import Dataset
from harness_datasets.sources.labels import subsample_counts

GRAPH_FILE = Path(__file__).with_name("wordnet-graph.json.xz")


def load_wordnet(fraction: float = 1.0) -> Dataset:
    return subsample_counts(Dataset.from_json(json.loads(lzma.decompress(GRAPH_FILE.read_bytes()))), fraction)
