"""Finds which fields of a task or a config a preparation reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import fields
from typing import Any

_is_sending: ContextVar[bool] = ContextVar("is_sending", default=False)


@contextmanager
def pickle_with_tracking() -> Iterator[None]:
    """Within the block, a tracked value is pickled as a tracked value. Otherwise pickling one reads all its fields."""
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


def track_field_reads(value: Any, label: str, read_fields: set[str]) -> Any:
    """Return a copy of the dataclass `value` that adds `label.field` to `read_fields` for each field that is read."""
    value_type, names = type(value), {each.name for each in fields(value)}

    def get_attribute(self: object, name: str) -> Any:
        if name == "__reduce_ex__" and _is_sending.get():
            return lambda protocol: (track_field_reads, (value, label, read_fields))
        accessed = names if name in ("__dict__", "__reduce_ex__") else names & {name}
        read_fields.update(f"{label}.{each}" for each in accessed)
        return value.__reduce_ex__ if name == "__reduce_ex__" else object.__getattribute__(self, name)

    proxy: Any = object.__new__(
        type(value_type.__name__, (value_type,), {"__getattribute__": get_attribute, "__class__": value_type})
    )
    for name in names:
        object.__setattr__(proxy, name, getattr(value, name))
    for name in getattr(value, "__dict__", {}).keys() - names:  # What `__post_init__` derived from the fields.
        object.__setattr__(proxy, name, getattr(value, name))
        read_fields.update(f"{label}.{each}" for each in names)
    return proxy
