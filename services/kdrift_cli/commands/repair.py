"""`kdrift repair`."""

from pathlib import Path
from typing import TYPE_CHECKING

from kdrift_cli.offline import OutFile, RunPath, refuse_to_overwrite, write_new
from kdrift_cli.output import AsJson, percent, print_json, print_table, printable, say
from kdrift_core.base.formatting import format_number

if TYPE_CHECKING:
    from kdrift_core.results.repair import Repair


def repair(run: RunPath, out: OutFile = Path("repaired.safetensors"), as_json: AsJson = False) -> None:
    """Write a checkpoint with forgotten filters restored.

    It starts from the last stage, and restores from earlier stages the filters that raise the mean accuracy of all
    tasks most. This needs no server.
    """
    from kdrift_core import analyze, open_run
    from kdrift_core.results.repair import CHECKPOINT, REPAIR, head_key, repaired_file

    opened = open_run(run)
    manifest = opened.manifest
    tasks = [manifest.tasks[task].name for task in manifest.tasks_so_far(len(manifest.stages) - 1)]
    paths = {CHECKPOINT: out}
    if manifest.task_head:
        paths |= {head_key(task): out.with_suffix(f".head{task}{out.suffix}") for task in range(len(tasks))}
    refuse_to_overwrite(*paths.values())
    say("Choosing filters on training samples.")
    result = analyze(opened, REPAIR)
    files = {}
    for key, path in paths.items():
        content = repaired_file(result, key)
        if content is not None:
            files[path] = content
    write_new(files)

    restored = int((result["source"] >= 0).sum())
    written = [str(path) for path in files]
    if as_json:
        accuracies = {"tasks": tasks, "before": result["before"].tolist(), "after": result["after"].tolist()}
        print_json({"helps": result["helps"], "filters": restored, "files": written, **accuracies})
        return
    _print_accuracies(tasks, result)
    if files:
        total = len(result["source"])
        print(printable(f"\nRestored {restored} of {total} filters and head rows: {', '.join(written)}"))
    else:
        print("\nNothing helps: no filters were found that raise the mean training accuracy beyond noise.")


def _print_accuracies(tasks: list[str], result: "Repair") -> None:
    before, after = result["before"], result["after"]
    rows = [*zip(tasks, before.tolist(), after.tolist(), strict=True), ("mean", before.mean(), after.mean())]
    cells = ([name, percent(old), percent(new), format_number(100 * (new - old), "+.2f")] for name, old, new in rows)
    print_table(["Test accuracy, %", "before", "after", "change"], cells, numbers=[1, 2, 3])
