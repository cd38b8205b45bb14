"""Judges by its name whether a setting is a credential.

In machine learning most settings named `token` or `key` are harmless, such as `pad_token`, and must stay visible.
"""

import re
from functools import lru_cache

HIDDEN = "***"

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|[A-Z]")
_SECRET_EVEN_IF_NUMERIC = ("password", "passwd", "passphrase", "passcode", "secret", "api key", "apikey")
_CREDENTIAL = re.compile(
    r"(password|passwd|passphrase|passcode|secret|credential|cookie|webhook|authorization|bearer|jwt)s?\b"
    r"|(api|access|secret|private) ?keys?\b|\bcreds?\b"
)
# Words after which `token`, `key` and `pass` mean a credential.
_ISSUER = (
    "access|account|admin|anthropic|api|app|auth|aws|azure|bot|clearml|client|comet|db|encryption|ftp|gcp|gemini|gh|git"
    "|github|gitlab|google|hf|hub|huggingface|kaggle|kdrift|licence|license|login|mail|master|minio|mlflow|mongo|mysql"
    "|neptune|oauth|openai|pg|postgres|proxy|redis|refresh|root|sas|security|service|session|signing|slack|smtp|ssh"
    "|storage|subscription|telegram|user|wandb"
)
_ISSUED = re.compile(rf"\b({_ISSUER}) ?(tokens?\b|(keys?|pass|pw|pwd|pat)$)|\b(auth|pw)$")
# Names of a model's tokens, such as `pad_token`. Any other name that ends in `token` is taken for a credential.
_MODEL_TOKEN = re.compile(
    r"\b(answer|audio|blank|bos|class|cls|delimiter|dist|distillation|domain|end|eod|eos|eot|first|global|image|img"
    r"|init|initializer|label|last|mask|new|next|oov|pad|padding|patch|per|placeholder|pool|pooling|prefix|prompt|query"
    r"|reg|register|sep|separator|sos|special|start|stop|suffix|target|task|text|unk|unknown|video) ?token$"
)
# Names such as `token_file`, which describe a secret and do not hold it.
_DESCRIBES_SECRET = re.compile(r" (dim|dir|enabled|env|file|len|length|method|mode|name|path|provider|size|type|var)$")
# Values that are no secret under any name: nothing, a switch, or a reference to an environment variable.
_NO_VALUE = re.compile(r"|true|false|none|null|yes|no|\$\{[^{}]*\}|(?-i:\$[A-Z_]+)", re.IGNORECASE)
_SPECIAL_TOKEN = re.compile(r"<[^<>]{1,30}>|\[\w{1,15}\]|-?[\d.]{1,7}|all|avg|cls|eos|first|last|max|mean|patch")
# Names that mean a credential only if the value looks randomly generated.
_SECRET_IF_RANDOM = re.compile(r"\btokens?\b|(?<!cache )keys?$|signature$")
_RANDOM = re.compile(r"(?=.*\d.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})[\w+=-]{20,}")
_JUDGED_LENGTH = 200


def is_secret(name: str, value: str | float) -> bool:
    """Whether to hide this value.

    The name may be in snake, camel or any other case. The names of the mappings around the setting come before it.
    """
    words = _words(name[-_JUDGED_LENGTH:])
    if not isinstance(value, str):
        return words.endswith(_SECRET_EVEN_IF_NUMERIC)
    value = value[:_JUDGED_LENGTH]
    if _NO_VALUE.fullmatch(value) or _DESCRIBES_SECRET.search(words):
        return False
    if _CREDENTIAL.search(words) or name.lower().split()[-1:] == ["pass"]:
        return True
    if _SECRET_IF_RANDOM.search(words) and _RANDOM.fullmatch(value):
        return True
    if _SPECIAL_TOKEN.fullmatch(value) or _MODEL_TOKEN.search(words):
        return False
    if words.endswith("pwd") and not value.startswith("/"):  # PWD is also the shell's working directory.
        return True
    return bool(_ISSUED.search(words)) or words.endswith("token")


@lru_cache(maxsize=1024)
def _words(name: str) -> str:
    """`hubToken`, `HUB_TOKEN_2` and `hub.token.value` all become `hub token`."""
    return " ".join(_WORDS.findall(name)).lower().removesuffix(" value")
