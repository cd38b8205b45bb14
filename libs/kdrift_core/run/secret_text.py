"""Hides the credentials inside a text, such as a command line, an address, a header or the `repr` of an object.

A server runs this on what users upload, so no pattern may take more than linear time.
"""

import re

from kdrift_core.run.secret_names import HIDDEN, is_secret

MAX_TEXT = 2000
"""The length at which the recorder cuts off a text in the config."""

_TOKEN_SHAPES = (
    r"(?:hf|api_org|gh[pousr]|gsk|npm)_[A-Za-z\d]{20,}",
    r"(?:github_pat_|glpat-|wandb_v1_|xox[a-z]-|pypi-AgE|AIza|ya29\.)[\w.-]{20,}",
    r"sk-(?=[\w-]{0,40}[A-Za-z\d]{16})[\w-]{20,}",
    r"(?:AKIA|ASIA)[A-Z\d]{16}",
    r"eyJ[\w=.-]{30,}",  # A JSON web token.
    r"kd_(?=[\w-]{0,42}[A-Z])[\w-]{43}(?![\w-])",  # A KnowledgeDrift token.
)
# Each pattern has exactly one capturing group, which is the secret.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)(-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z))",
        rf"(?<![\w-])({'|'.join(_TOKEN_SHAPES)})",
        # The password in a URL, where people often leave special characters unescaped. Digits before a slash are a
        # port.
        r"""://[^\s/:@'"\[]{0,200}:(?!\d+[/?,])((?:(?!://)[^\s'"@])+(?:@[^\s'"@/]+){0,9})@""",
        r"""://[^\s/:@'"]{1,200}@[^\s/:@'"]{1,200}:([^\s'"@/]+)@""",
        r"://([\w-]{16,})(?::\*\*\*)?@",
        r"""(?i)[?&](?:sig|key|code|[\w-]{0,20}signature)=([^\s&'"]+)""",
        r"(?:hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)([\w/:-]+)",
        r"\bwandb login (?:--\w+ )?(\w{20,})",
        r"\bBearer +([\w.~+/=-]{6,})",
        r"""(?i)\bcookie: +([^\n'"]+)""",
        r"""(?<!\S)(?:-u|--user)[ =]['"]?[\w.@-]+:([^\s'"]+)""",
    )
]
# Matches the start of a secret at the very end of a text. The other patterns miss it if the text was cut off.
_CUT_OFF = re.compile(r"""(?:://[^\s/:@'"]{0,200}:(?!\d+/)|\b(?:hf_|gh[pousr]_|sk-|eyJ))([^\s'"@]{1,200})\Z""")

_NAME = re.compile(
    r"""(?<![\w.-])(?:
        (?P<option>--?[A-Za-z][\w.-]*) (?:\\?['"],\ ?|\s[\s\\]*)(?!\\?['"]?--)    # --name value, also in a printed list
      | (?<=\(['"]) (?P<pair>[\w.-]+) ['"],\ ?                               # ('name', value)
      | (?P<name>[\w.-]+) (?:\\?['"])? \ *[=:](?!//)\ *                      # name=value, "name": value
    )""",
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""b?'(?P<single>(?:\\.|[^'\\])*)
      | b?"(?P<double>(?:\\.|[^"\\])*)
      | \\['"](?P<escaped>[^\\]*)
      | (?P<brackets>\w*\([^)]*\)? | \[[^]]*]? | \$?\{[^}]*}?)
      | (?:(?i:bearer|basic|token)\ +)? (?P<bare>(?:(?![&,;][\w.-]{1,60}=|\\['"])[^\s'"])*[^\s'"\\&,;)\]}])
    """,
    re.VERBOSE,
)
_PREVIEW_LENGTH = 200


def hide_in_text(text: str) -> str:
    """The text with `***` in place of each credential."""
    if len(text) >= MAX_TEXT:
        text = _CUT_OFF.sub(_hide_group, text)
    for pattern in _PATTERNS:
        text = pattern.sub(_hide_group, text)
    return _hide_named_values(text)


def _hide_group(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start(1)] + HIDDEN + match.string[match.end(1) : match.end()]


def _hide_named_values(text: str) -> str:
    """Hide each value that follows a secret's name, as in `password=...` or `--token ...`."""
    pieces = []
    copied_up_to = 0
    for name in _NAME.finditer(text):
        start = name.end()
        if name.start() < copied_up_to:
            continue
        # Only the start of a value is matched at first. Matching every value to its end could take quadratic time.
        preview = _VALUE.match(text, start, start + _PREVIEW_LENGTH)
        if preview and is_secret(_only_group(name), _only_group(preview)):
            value = _VALUE.match(text, start) or preview
            first, last = value.span(value.lastindex or 0)
            pieces += [text[copied_up_to:first], HIDDEN]
            copied_up_to = last
    return "".join([*pieces, text[copied_up_to:]])


def _only_group(match: re.Match[str]) -> str:
    """The text of the one group that took part in the match."""
    return match[match.lastindex or 0]
