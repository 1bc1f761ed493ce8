"""Loads the weights written by `benchmarks/expansion.py fit`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

WEIGHTS_FILE = Path(__file__).with_name("weights.json")


@cache
def load_weights() -> dict[str, Any]:
    """Return the weights by vector type: `model` for language model states and `plain` for word vectors."""
    return json.loads(WEIGHTS_FILE.read_bytes())
