"""`kdrift compare`."""

import math
from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from kdrift_cli.output import AsJson, percent, print_csv, print_json, print_table, printable, progress_bar, say
from kdrift_core.errors import UsageError

if TYPE_CHECKING:
    from kdrift_core.run.manifest import Manifest

COLUMNS = {"acc": "ACC", "bwt": "BWT", "trans": "Trans"}
Row = dict[str, Any]
"""An experiment, as `--json` prints it."""
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


class Measured(NamedTuple):
    """A run, and its scores after its last task."""

    path: Path
    manifest: "Manifest"
    acc: float
    bwt: float

    @property
    def tests(self) -> list[object]:
        """The test sets of the tasks that have ended."""
        return [task.test for task in self.manifest.tasks[: len(self.manifest.task_ends)]]


def compare(
    runs: Annotated[list[Path], typer.Argument(help="Run folders. Those that differ only in a seed make one row.")],
    separate: Annotated[
        list[Path] | None,
        typer.Option(help="A run with one network a task, for Trans; may be repeated. `train separate` needs none."),
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_latex: Annotated[bool, typer.Option("--latex", help="Print a booktabs table.")] = False,
) -> None:
    """Print ACC, BWT and Trans of runs, over their seeds.

    Each comes with its mean and standard deviation. It needs no server.
    """
    if as_json + as_csv + as_latex > 1:
        raise typer.BadParameter("choose one of --json, --csv and --latex")
    paths = dict.fromkeys([*runs, *(separate or [])])
    measured: dict[Path, Measured] = {}
    with progress_bar("Evaluating") as progress:
        for path in paths:
            progress(len(measured), len(paths))
            measured[path] = _measure(path)
    listed = _without_copies([measured[path] for path in runs])
    references = _without_copies([measured[path] for path in separate or []])
    rows = _rows(listed, references or [run for run in listed if run.manifest.config.get("method") == "separate"])
    for path in (path for path in runs if math.isnan(measured[path].acc)):
        say(f"{path} diverged, so its row has no numbers. Leave it out to see the other seeds.")
    if any(row["trans"] is None and row["acc"] is not None for row in rows):
        say("Trans needs a run of `kdrift train separate` on the same test sets. Add one, or name yours in --separate.")
    (print_json if as_json else _print_csv if as_csv else _print_latex if as_latex else _print_table)(rows)


def _measure(path: Path) -> Measured:
    import numpy as np

    from kdrift_core import analyze, open_run
    from kdrift_core.numerics.metrics import METRICS, Scores
    from kdrift_core.results.predictions import accuracy_of

    run = open_run(path)
    if not (ends := run.manifest.task_ends):
        raise UsageError(f"No task of {path} has ended yet. Leave it out.")
    # These two metrics read only the diagonal and the last row, which is a small part of the matrix.
    accuracy = np.full((len(ends), len(ends)), np.nan)
    for task in range(len(ends)):
        for end in {task, len(ends) - 1}:
            accuracy[end, task] = accuracy_of(analyze(run, "predictions", task, ends[end]))
    scores = Scores(accuracy, np.ones(len(ends)), np.full(len(ends), np.nan))
    return Measured(path, run.manifest, METRICS["final_accuracy"].of(scores), METRICS["bwt"].of(scores))


def _without_copies(runs: list[Measured]) -> list[Measured]:
    """A run that is given twice, or an earlier copy of it, is no second seed. A copy that went its own way stays."""
    kept: list[Measured] = []
    for run in sorted(runs, key=lambda run: -len(run.manifest.stages)):
        whole = next((other for other in kept if _is_copy(run.manifest, other.manifest)), None)
        if whole is None:
            kept.append(run)
        elif whole.path != run.path:
            say(f"{run.path} is a copy of {whole.path}, and is left out.")
    return sorted(kept, key=runs.index)


def _is_copy(copy: "Manifest", whole: "Manifest") -> bool:
    return whole.extends(copy) and (copy.extends(whole) or copy.name == whole.name)


def _rows(runs: list[Measured], references: list[Measured]) -> list[Row]:
    from kdrift_core.findings.comparison import mean_and_spread
    from kdrift_core.findings.seeds import OTHER_TESTS, averaged_together

    manifests = [run.manifest for run in runs]
    found = averaged_together(manifests, manifests)
    if any(experiment.other_tests for experiment in found):
        say(OTHER_TESTS)
    labels = Counter(experiment.label for experiment in found)
    rows = []
    for experiment in found:
        members = [runs[place] for place in experiment.members]
        if len(lengths := {len(run.manifest.task_ends) for run in members}) > 1:
            raise UsageError(
                f"The seeds of {experiment.label} have ended {min(lengths)} to {max(lengths)} tasks. "
                "Finish them, or leave the short ones out."
            )
        if any(run.manifest.config == other.manifest.config for run, other in combinations(members, 2)):
            raise UsageError(f"Two runs of {experiment.label} have the same seed. Leave one out.")
        if any(run.tests != members[0].tests for run in members):
            say(f"The seeds of {experiment.label} order or transform their test data differently.")
        label = experiment.label
        if labels[label] > 1:
            label += f" ({members[0].path})"
        if experiment.settings.get("tune") is True:
            label += ", on validation data"
        row: Row = {"experiment": label, "seeds": len(members), "tasks": lengths.pop()}
        scores = [(run.acc, run.bwt, run.acc - _separate_accuracy(run, references)) for run in members]
        for key, values in zip(COLUMNS, zip(*scores, strict=True), strict=True):
            mean, spread = (None if math.isnan(value) else value for value in mean_and_spread(values))
            row |= {key: mean, f"{key}_sd": spread}
        rows.append(row)
    return rows


def _separate_accuracy(run: Measured, references: list[Measured]) -> float:
    """The mean ACC of the references on the same test sets, of those whose settings are closest to the run's."""
    from kdrift_core.findings.comparison import differing, flattened
    from kdrift_core.findings.seeds import averaged_together

    if not (fitting := [other for other in references if other.tests == run.tests]):
        return math.nan
    manifests = [other.manifest for other in fitting]
    groups = averaged_together(manifests, manifests)
    closest = min(groups, key=lambda group: len(differing([group.settings, flattened(run.manifest.config)])))
    return sum(fitting[place].acc for place in closest.members) / len(closest.members)


def _cells(row: Row, plus_minus: str) -> list[str]:
    pairs = ((row[key], row[f"{key}_sd"]) for key in COLUMNS)
    return [percent(mean) + ("" if spread is None else plus_minus + percent(spread)) for mean, spread in pairs]


def _print_table(rows: list[Row]) -> None:
    header = ["Experiment", "Seeds", "Tasks", *(f"{title}, %" for title in COLUMNS.values())]
    lines = ([row["experiment"], row["seeds"], row["tasks"], *_cells(row, " ± ")] for row in rows)
    print_table(header, lines, numbers=range(1, len(header)))


def _print_csv(rows: list[Row]) -> None:
    print_csv([list(rows[0]), *(list(row.values()) for row in rows)])


def _print_latex(rows: list[Row]) -> None:
    print("\\begin{tabular}{lrrrr}\n\\toprule")
    print(" & ".join(["Experiment", "Seeds", *(rf"{title} (\%)" for title in COLUMNS.values())]), "\\\\\n\\midrule")
    for row in rows:
        label, cells = printable(row["experiment"]).translate(_LATEX), _cells(row, r" \pm ")
        print(" & ".join([label, str(row["seeds"]), *(f"${cell}$" for cell in cells)]), r"\\")
    print("\\bottomrule\n\\end{tabular}")
