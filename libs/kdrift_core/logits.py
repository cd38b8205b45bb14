"""A stage's logits on a task's whole test set."""

from torch import Tensor

from kdrift_core.context import Context
from kdrift_core.network.precision import diverged


def logits_on_test(context: Context) -> Tensor | None:
    """`[sample, allowed class]`, or None where the stage has diverged."""
    record = context.manifest.stages[context.stage]
    if record.diverged:
        return None
    if record.evaluations[context.task].live == "all":
        logits = context.run.live_logits(context.task, context.stage)[1]
    else:
        trial = context.trial("test", context.test.size, context.stage)
        logits = trial.logits(context.network(context.stage), context.progress)
    return None if diverged(logits) else logits
