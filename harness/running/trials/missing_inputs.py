"""Explains the error of a method that reads an input which it did not declare."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from harness_datasets.corpus import Corpus
from harness_datasets.support.errors import InputError
from harness_datasets.task import Features
from harness_methods.contract import Input, Method

OPTIONAL_INPUTS = {Input.VECTORS: ("features", Features), Input.CORPUS: ("corpus", Corpus)}
"""The field of `Task` that is None unless the method lists the input, and its type."""


@contextmanager
def explain_missing_inputs(method: Method[Any]) -> Iterator[None]:
    """Raise InputError if the block reads an attribute of `task.features` or `task.corpus` that is None by omission."""
    try:
        yield
    except AttributeError as error:
        for kind, (field_name, value_type) in OPTIONAL_INPUTS.items():
            attributes = {*vars(value_type), *(field.name for field in fields(value_type))}
            if error.obj is None and error.name in attributes and kind not in method.inputs:
                raise InputError(
                    f"{error}. task.{field_name} is None because {method.name} does not declare it: add "
                    f"Input.{kind.name} to its `inputs`, as in Method(..., inputs=(Input.{kind.name},))."
                ).with_traceback(error.__traceback__) from None
        raise
