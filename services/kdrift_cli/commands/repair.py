"""`kdrift repair`."""

from pathlib import Path

from kdrift_cli.offline import OutFile, RunPath, refuse_to_overwrite, write_new
from kdrift_cli.output import AsJson, percent, print_json, print_table, printable, say
from kdrift_core.base.formatting import format_number


def repair(run: RunPath, out: OutFile = Path("repaired.safetensors"), as_json: AsJson = False) -> None:
    """Write a checkpoint with forgotten filters restored.

    It is the last stage, with the filters that help all tasks most. It needs no server.
    """
    from kdrift_core import analyze, open_run

    opened = open_run(run)
    manifest = opened.manifest
    tasks = [manifest.tasks[task].name for task in manifest.tasks_so_far(len(manifest.stages) - 1)]
    paths = {"checkpoint": out}
    if manifest.task_head:
        paths |= {f"head.{task}": out.with_suffix(f".head{task}{out.suffix}") for task in range(len(tasks))}
    refuse_to_overwrite(*paths.values())
    say("Choosing filters on training samples.")
    result = analyze(opened, "repair")
    files = {path: result[name].tobytes() for name, path in paths.items() if name in result}
    write_new(files)
    before, after, count = result["before"].tolist(), result["after"].tolist(), int((result["source"] >= 0).sum())
    if as_json:
        summary = {"helps": result["helps"], "filters": count, "files": [str(path) for path in files]}
        print_json(summary | {"tasks": tasks, "before": before, "after": after})
        return
    rows = [*zip(tasks, before, after, strict=True), ("mean", result["before"].mean(), result["after"].mean())]
    cells = ([name, percent(old), percent(new), format_number(100 * (new - old), "+.2f")] for name, old, new in rows)
    print_table(["Test accuracy, %", "before", "after", "change"], cells, numbers=[1, 2, 3])
    if files:
        print(
            printable(
                f"\nRestored {count} of {len(result['source'])} filters and head rows: {', '.join(map(str, files))}"
            )
        )
    else:
        print("\nNothing helps: no filters were found that raise the mean training accuracy beyond noise.")
