"""What the parts of the format share: each is refused at its first faults, however many it has."""

from collections.abc import Callable
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator, model_validator

from kdrift_core.errors import first_problem

_MAX_FIELDS = 32
_MAX_CAUSE = 400
_SLICE = 256


def _in_slices(value: Any, validate: Callable[[Any], Any]) -> Any:
    if not isinstance(value, dict):
        return validate(value)
    items = iter(value.items())
    valid: dict[Any, Any] = {}
    while part := dict(islice(items, _SLICE)):
        valid |= validate(part)
    return valid


_Key = TypeVar("_Key")
_Item = TypeVar("_Item")
# Pydantic would keep a description of every fault, and a small file can have millions.
List = Annotated[list[_Item], Field(fail_fast=True)]
Dict = Annotated[dict[_Key, _Item], WrapValidator(_in_slices)]


class Record(BaseModel):
    """A part of the format. Unknown fields are refused, so nothing in a file is silently ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and len(fields) > _MAX_FIELDS:
            raise ValueError(f"it has {len(fields):,} fields, and may have only {', '.join(cls.model_fields)}")
        return fields


def cause(error: ValueError) -> str:
    """Why a document was refused, in a line, though it may quote a key of any length."""
    text = first_problem(error) if isinstance(error, ValidationError) else str(error)
    return text if len(text) <= _MAX_CAUSE else f"{text[: _MAX_CAUSE // 2]}...{text[-_MAX_CAUSE // 2 :]}"
