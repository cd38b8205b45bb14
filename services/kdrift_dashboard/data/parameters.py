"""The parameters that a viewer has chosen for analyses, under names such as `model_drift.grid`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from kdrift_core.catalog import ANALYSES
from kdrift_core.errors import UsageError, first_problem

Parameters = tuple[tuple[str, Any], ...]
"""Names and values, sorted, without those that have their defaults."""

FOLLOWS = {"attribution": "saliency"}
"""Maps are shown beside the samples of `saliency`, so both take the parameters that they share from there."""


def _key(analysis: str, name: str) -> str:
    leader = FOLLOWS.get(analysis, analysis)
    return f"{leader if name in ANALYSES[leader].options.model_fields else analysis}.{name}"


def fields_of(analyses: Iterable[str]) -> dict[str, FieldInfo]:
    """All that can be chosen for these analyses."""
    return {_key(a, name): field for a in analyses for name, field in ANALYSES[a].options.model_fields.items()}


FIELDS = fields_of(ANALYSES)


def chosen_for(analysis: str, chosen: Parameters) -> dict[str, Any]:
    """The parameters of one analysis, as the API takes them."""
    values = dict(chosen)
    keys = {name: _key(analysis, name) for name in ANALYSES[analysis].options.model_fields}
    return {name: values[key] for name, key in keys.items() if key in values}


def changed(chosen: Parameters, typed: Mapping[str, Any]) -> Parameters:
    """`chosen` with these values, of which a blank one stands for the default. Raises `UsageError`."""
    values = dict(chosen)
    for key, text in typed.items():
        if key not in FIELDS:
            raise UsageError(f"There is no parameter {key!r}. Reload the page.")
        analysis, name = key.split(".")
        try:
            values[key] = getattr(ANALYSES[analysis].options.model_validate({name: text} if text != "" else {}), name)
        except ValidationError as error:
            raise UsageError(f"{analysis}: {first_problem(error)}.") from None
    return tuple(sorted((key, value) for key, value in values.items() if value != FIELDS[key].default))


def readable(query: Mapping[str, Any]) -> Parameters:
    """Those keys of a URL that are parameters with a valid value."""
    chosen: Parameters = ()
    for key in query.keys() & FIELDS.keys():
        with suppress(UsageError):
            chosen = changed(chosen, {key: query[key]})
    return chosen


def keyed(analysis: str, params: Mapping[str, Any]) -> Parameters:
    """A job's parameters, as the choice that shows its result."""
    return readable({_key(analysis, name): value for name, value in params.items()})
