"""Pydantic base types for untrusted files. Validation stops at the first faults, so that it needs little memory."""

from collections.abc import Callable
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator, model_validator

from kdrift_core.errors import first_problem

_MAX_FIELDS = 32
_MAX_CAUSE_LENGTH = 400
_ENTRIES_PER_SLICE = 256


def _validate_in_slices(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate a dict a few entries at a time, and stop at the first slice with a fault."""
    if not isinstance(value, dict):
        return validate(value)
    items = iter(value.items())
    valid: dict[Any, Any] = {}
    while part := dict(islice(items, _ENTRIES_PER_SLICE)):
        valid |= validate(part)
    return valid


_Key = TypeVar("_Key")
_Item = TypeVar("_Item")
# Pydantic's plain list and dict collect a description of every fault, and a small file can have millions of them.
List = Annotated[list[_Item], Field(fail_fast=True)]
Dict = Annotated[dict[_Key, _Item], WrapValidator(_validate_in_slices)]


class Record(BaseModel):
    """An immutable record of the run format. Unknown fields are refused, so nothing in a file is silently ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _limit_field_count(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and len(fields) > _MAX_FIELDS:
            raise ValueError(f"it has {len(fields):,} fields, and may have only {', '.join(cls.model_fields)}")
        return fields


def cause(error: ValueError) -> str:
    """One line that says why a document was refused. It is shortened, since it may quote a key of any length."""
    text = first_problem(error) if isinstance(error, ValidationError) else str(error)
    return (
        text
        if len(text) <= _MAX_CAUSE_LENGTH
        else f"{text[: _MAX_CAUSE_LENGTH // 2]}...{text[-_MAX_CAUSE_LENGTH // 2 :]}"
    )
