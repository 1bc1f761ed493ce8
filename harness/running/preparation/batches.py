"""The calls that a preparation or an encoder hands to Ray workers, as they are sent and as their replies arrive."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from harness.records.record import Status
from harness.running.processes.process_setup import ImportClock
from harness.running.trials.failures import RemoteError, TrialOutcome
from harness_datasets.support.errors import UnavailableError
from harness_datasets.support.remote import FileSet, list_published_files


class CallBatch(NamedTuple):
    """Calls of one function, one for each item."""

    token: str
    function: bytes
    items: Sequence[Any]
    device: str
    """`cpu`, `cuda`, or `auto` for a GPU if one is available."""
    owner: str
    """That of the method's bundle."""
    published_files: dict[str, FileSet]


class CallResult(NamedTuple):
    item_index: int
    pickled: bytes
    seconds: float


Reply = CallResult | TrialOutcome
Submit = Callable[[CallBatch], Iterable[Reply]]


def map_remotely(
    submit: Submit,
    function: Callable[[Any], Any],
    items: Sequence[Any],
    device: str = "auto",
    owner: str = "",
    clock: ImportClock | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yield the index and result of `function` for each of `items`, from the replies that `submit` returns.

    `clock` counts the workers' time instead of the wait for them. If no node has the libraries that an encoder needs,
    its items are computed in this process.
    """
    remaining = set(range(len(items)))
    batch = CallBatch(uuid.uuid4().hex, pickle.dumps(function), items, device, owner, list_published_files())
    replies = iter(submit(batch))
    while remaining:
        with clock.paused() if clock else nullcontext():
            reply = next(replies)
        if isinstance(reply, TrialOutcome):
            if reply.is_node_error and device == "auto":
                break
            raise UnavailableError(reply.message) if reply.status == Status.UNAVAILABLE else RemoteError(reply)
        if clock:
            clock.seconds += reply.seconds
        remaining.remove(reply.item_index)
        yield reply.item_index, pickle.loads(reply.pickled)
    for index in sorted(remaining):
        yield index, function(items[index])
