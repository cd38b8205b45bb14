"""What the viewer has chosen. It lives in the URL, so reload, Back and a pasted link restore the screen."""

import re
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import asdict, dataclass, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

import numpy as np
from typing_extensions import Self

from kdrift_core.errors import UsageError
from kdrift_dashboard.data.parameters import Parameters, readable

MAX_LISTED = 100
"""A longer list of numbers is written as a bitmap, since proxies refuse long URLs."""
MAX_BITMAP_BYTES = 2**17

MEASURES = {"information": "Information drift", "blame": "Blame"}
"""The views of filters that take turns in one place, by key. The first is the default."""

SECTIONS = ("queue", "account", "compare")
"""The pages besides the list of runs and a run."""
RUN_FILTERS = {"find": "search", "owner": "owner", "project": "project", "tag": "tag"}
"""The keys that narrow the list of runs, with the API's names for them."""
COMPARED = ("runs", "seeds", "forgets", "keeps")
"""The keys that hold the ids of compared runs."""
NUMBERS = ("sample", "cluster", "filter", "page")
TEXTS = ("run", "sort", *COMPARED, "task", "stage", "window", "layer", "span", "panel", "form", "user", *RUN_FILTERS)

DEPENDS_ON = {
    "stage": ("task",),
    "classes": ("task",),
    "samples": ("task", "stage"),
    "window": ("task", "stage"),
    "sample": ("task",),
    "cluster": ("task", "stage", "samples", "params"),
    "span": ("layer", "filter"),
    "page": ("task", "stage", "classes", "samples", "sample", "sort", "section", "forgets", "keeps", *RUN_FILTERS),
    "filter": ("layer",),
    "find": ("form",),
}
"""A key loses its meaning when one that it depends on changes."""


@dataclass(frozen=True)
class Selection:
    """The fields are the URL's keys. Task, stage and layer go by name; None leaves one to its default."""

    run: str | None = None
    task: str | None = None
    stage: str | None = None
    classes: tuple[int, ...] = ()
    samples: tuple[int, ...] = ()
    layer: str | None = None
    filter: int | None = None
    """A channel of `layer`."""
    page: int | None = None
    """Of the gallery or the list of runs, from 1."""
    panel: str | None = None
    """The view that is maximised."""
    measure: str | None = None
    """A key of `MEASURES`."""
    params: Parameters = ()
    """Each is a key of its own in the URL."""
    form: str | None = None
    """What is open on a run: `runs` for the chooser, `edit` for its labels, or a view's key for its parameters."""
    section: str | None = None
    """One of `SECTIONS`."""
    user: str | None = None
    """Whose tokens an admin looks at."""
    find: str | None = None
    owner: str | None = None
    project: str | None = None
    tag: str | None = None
    sort: str | None = None
    """The order of the list of runs, as the API names it."""
    runs: str | None = None
    """The ids of the runs that are ticked or compared, with commas between them."""
    seeds: str | None = None
    """Those of `runs` that stand for their experiments, where only one seed can be drawn."""
    forgets: str | None = None
    keeps: str | None = None
    """The two of `runs` whose samples are compared."""
    window: str | None = None
    """The first of the later stages in sight."""
    cluster: int | None = None
    """The cluster that `samples` came from, from 1."""
    sample: int | None = None
    """The one that is followed through the stages."""
    span: str | None = None
    """The channels in sight, where a layer has too many to tell apart."""

    @classmethod
    def parse(cls, search: str | None) -> Self:
        """Read a query string. What cannot be read is left to its default."""
        query = dict(parse_qsl((search or "").removeprefix("?")))
        fields: dict[str, Any] = {key: query.get(key) for key in TEXTS}
        fields |= {key: _read_numbers(query.get(key, "")) for key in ("classes", "samples")}
        fields |= {key: next(iter(_read_numbers(query.get(key, ""))), None) for key in NUMBERS}
        for key, known in (("measure", MEASURES), ("section", SECTIONS)):
            fields[key] = query[key] if query.get(key) in known else None
        return cls(**fields, params=readable(query))

    @property
    def search(self) -> str:
        """The query string, with its question mark."""
        query = {
            key: _write_numbers(value) if isinstance(value, tuple) else value
            for key, value in asdict(self).items()
            if value not in (None, ()) and key != "params"
        } | dict(self.params)
        return f"?{urlencode(query, safe=',')}" if query else ""

    def choose(self, **changes: Any) -> Self:
        """This selection with some keys changed, and those that depend on them cleared."""
        if unknown := changes.keys() - vars(self).keys():
            raise UsageError(f"There is nothing to choose by the name {min(unknown)!r}. Reload the page.")
        changes = changes | {key: changes[key] or None for key in changes.keys() & TEXTS}
        if "params" in changes:
            changes["params"] = readable(dict(changes["params"]))
        for key in {"classes", "samples"} & changes.keys():
            changes[key] = tuple(sorted({int(number) for number in changes[key]}))
        changed = {key for key, value in changes.items() if value != getattr(self, key)}
        blank = type(self)()
        if "run" in changed:
            return replace(blank, **changes)
        cleared = {key: getattr(blank, key) for key, parents in DEPENDS_ON.items() if changed & set(parents)}
        return replace(self, **cleared | changes)


def _write_numbers(numbers: tuple[int, ...]) -> str:
    if len(numbers) <= MAX_LISTED or max(numbers) >= 8 * MAX_BITMAP_BYTES:
        return ",".join(map(str, numbers))
    bitmap = np.packbits(np.bincount(numbers) > 0).tobytes()
    return "~" + urlsafe_b64encode(zlib.compress(bitmap)).decode().rstrip("=")


def _read_numbers(text: str) -> tuple[int, ...]:
    if not text.startswith("~"):
        return tuple(sorted({int(part) for part in text.split(",") if re.fullmatch(r"[0-9]{1,10}", part)}))
    try:
        bitmap = zlib.decompressobj().decompress(urlsafe_b64decode(text[1:] + "=="), MAX_BITMAP_BYTES)
    except (ValueError, zlib.error):
        return ()
    return tuple(np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8))).tolist())
