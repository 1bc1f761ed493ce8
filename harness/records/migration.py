"""Converts settings of format 1 as they are read. The stored files are not modified."""

from typing import Any

from harness.records.scoring import hash_categories
from harness_datasets.support.hashes import compute_digest

GLOVE_DATASETS = ("conll", "ontonotes")


def migrate_format_1_setting(record: dict[str, Any]) -> dict[str, Any]:
    """Return the setting of a format 1 `record`, with the fields of format 2 derived from it."""
    setting, seed_entities = record["setting"], record.get("seed_entities")
    hashes, seed_label = dict(setting["hashes"]), setting["seed_entities"]
    if seed_label == "random" and seed_entities:
        hashes["seed_entities"] = compute_digest([(category, len(names)) for category, names in seed_entities.items()])
    # Format 1 stores only the file name, so files with equal names and different hashes count as different sources.
    seed_source = seed_label if seed_label in ("fixed", "random") else f"{hashes.get('seed_entities')} {seed_label}"
    sources = {"dataset": setting["dataset"], "seed_entities": seed_source}
    if features := setting["features"]:
        sources["features"] = features
    default_features = "glove" if setting["dataset"].partition(":")[0] in GLOVE_DATASETS else "corpus"
    marks = {hashes.get("gold"), hash_categories(seed_entities or ())} if setting["tuned_on"] else set()
    return setting | {
        "hashes": hashes,
        "sources": sources,
        "own_features": features in (None, default_features),
        "saw_labels": not marks.isdisjoint(setting["tuned_on"]),
    }
