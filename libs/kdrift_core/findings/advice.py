"""Advice that has been measured: the quick remedy that works on this run, and what it does to each task."""

from kdrift_core.base.formatting import listed
from kdrift_core.results.repair import REMEDY_SUMMARIES, Repair, tasks_over_limit
from kdrift_core.run.manifest import Manifest

LISTED_TASKS = 10
_SLOWER = "`kdrift repair RUN` also tries slower remedies, which often do better."


def measured_advice(manifest: Manifest, quick: Repair) -> str:
    """Sentences on the outcome of a repair with the quick remedies. The tasks that gain least are listed first."""
    chosen = next((name for name in quick["remedies"] if name == quick["remedy"]), None)
    before = quick["before"]
    after = quick["after"]
    if chosen is None or tasks_over_limit(quick) or after.mean() <= before.mean():
        return f"No quick remedy helps on this run. {_SLOWER}"
    tasks = (after - before).argsort(kind="stable")
    changes = [f"{manifest.tasks[task].name} from {before[task]:.1%} to {after[task]:.1%}" for task in tasks]
    return (
        f"Try: `kdrift repair RUN --remedy {chosen}`, to {REMEDY_SUMMARIES[chosen]}. At {manifest.stages[-1].name}, "
        f"that takes the mean from {before.mean():.1%} to {after.mean():.1%}: "
        f"{listed(changes, LISTED_TASKS)}. {_SLOWER}"
    )
