"""Decides on the driver whether the inputs of stored trials are unchanged, and whether new trials agree on theirs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from harness.records.record import Record
from harness.registry.serialization import MethodBundle
from harness.running.inputs.states import OUTPUT, describe_input, read_state
from harness_datasets.support.cache import load_json, store_json
from harness_datasets.support.hashes import compute_digest

ReadRemoteStates = Callable[[list[str], str], list[dict[str, str]]]
"""From input names and the plugin's directory to their states on each node of the cluster."""


def hash_input_names(states: Mapping[str, str], bundle: MethodBundle) -> dict[str, str]:
    """Return `states` by the hash of each name, since a result directory holds no path. The cache keeps the names."""
    return {_store_input_name(name, bundle.token): state for name, state in states.items()}


@lru_cache(maxsize=2**16)
def _store_input_name(name: str, token: str) -> str:
    """Store `name` under its hash, and return the hash. The cache on disk is read once for each bundle's `token`."""
    if load_json("places", key := compute_digest(name)) is None:
        store_json("places", key, name)
    return key


class CodeVersion(NamedTuple):
    digest: str
    states: dict[str, str]
    """What its stored trials read, by the hash of each name."""
    changed_input: str
    """If it has no stored trials but an earlier version has: an input that has changed since."""


def find_code_version(
    bundle: MethodBundle, records: Iterable[Record], read_remote_states: ReadRemoteStates | None
) -> CodeVersion:
    """Return the version of `bundle` for its current inputs. A changed input counts as an edit of the code."""
    code, plugin_directory = bundle.digest, bundle.plugin_directory
    pairs_by_code, changed_input = defaultdict[str, set[tuple[str, str]]](set), ""
    for record in records:
        pairs_by_code[record.setting.hashes.get("code", "")].update(record.opened.items())
    while pairs := pairs_by_code[code]:
        outputs = {key for key, state in pairs if state == OUTPUT}
        names = {key: load_json("places", key) for key in {key for key, _ in pairs} - outputs}
        current_states = {key: {read_state(name, plugin_directory)} if name else set() for key, name in names.items()}
        differing_keys = {key for key, state in pairs if key in names and state not in current_states[key]}
        if read_remote_states and (known_keys := sorted(filter(names.get, differing_keys))):
            for states in read_remote_states([names[key] for key in known_keys], plugin_directory):
                for key in known_keys:
                    current_states[key].add(states[names[key]])
        changed_keys = sorted({key for key, state in pairs if key in names and state not in current_states[key]})
        if not changed_keys:
            return CodeVersion(code, dict(pairs) | dict.fromkeys(outputs, OUTPUT), "")
        name = names[changed_keys[0]]
        changed_input = describe_input(name) if name else "an input that this machine's cache does not know"
        code = compute_digest(code, [[key, sorted(current_states[key])] for key in changed_keys])
    return CodeVersion(code, {}, changed_input)


def are_unchanged(states: Mapping[str, str], bundle: MethodBundle) -> bool:
    """Return whether each input that `bundle` read on this machine still has its state in `states`."""
    return all(state in (OUTPUT, read_state(name, bundle.plugin_directory)) for name, state in states.items())


def merge_states(known: dict[str, str], states: Mapping[str, str]) -> str | None:
    """Add a trial's `states` to those `known` of its method, unless one differs. Return that input's description."""
    for name, state in states.items():
        if OUTPUT != state != known.get(compute_digest(name), state) != OUTPUT:
            return describe_input(name)
    for name, state in states.items():
        known[compute_digest(name)] = OUTPUT if known.get(compute_digest(name)) == OUTPUT else state
    return None
