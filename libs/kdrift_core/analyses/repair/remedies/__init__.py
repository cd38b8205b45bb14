"""The remedies. To add one, write a file with a `REMEDY`, list it here, and name it in `results/repair.py`."""

from kdrift_core.analyses.repair.problem import Remedy
from kdrift_core.analyses.repair.remedies import (
    bias,
    filters,
    head,
    mixture,
    prototypes,
    replay,
    statistics,
    taught_replay,
)
from kdrift_core.results.repair import RemedyName

REMEDIES: dict[RemedyName, Remedy] = {
    "statistics": statistics.REMEDY,
    "bias": bias.REMEDY,
    "prototypes": prototypes.REMEDY,
    "head": head.REMEDY,
    "filters": filters.REMEDY,
    "mixture": mixture.REMEDY,
    "taught-replay": taught_replay.REMEDY,
    "replay": replay.REMEDY,
}
