"""Writes numbers and lists for the command line and the dashboard."""

from collections.abc import Sequence


def format_number(value: float, form: str) -> str:
    """Like `format`, but a value that rounds to zero gets no minus sign.

    The format option `z` does the same, but needs Python 3.11.
    """
    text = format(value, form)
    signed_zero = 0 * value  # For a negative float, this is -0.0.
    return format(abs(signed_zero), form) if text == format(signed_zero, form) else text


def listed(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
