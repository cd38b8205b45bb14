"""Writes numbers for the command line and the dashboard."""


def format_number(value: float, form: str) -> str:
    """`format`, but a value that rounds to zero has no minus sign. The option `z` would need Python 3.11."""
    text = format(value, form)
    signed_zero = 0 * value
    return format(abs(signed_zero), form) if text == format(signed_zero, form) else text
