"""Replay in which each sample is also labelled by the stage that ended its task (distillation; Hinton et al., 2015).

    loss = T^2 KL(teacher || student) + w cross_entropy(student, label)

The first term is among the task's own classes, at temperature T. The second is among all allowed classes.
"""

import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.analyses.repair.problem import Fit, Problem, Remedy
from kdrift_core.analyses.repair.schedule import Schedule
from kdrift_core.analyses.repair.training import REPLAY_STEPS, fine_tune, label_loss

TEMPERATURE = 2
LABEL_WEIGHT = 0.1
LABEL_WEIGHT_ACROSS_TASKS = 0.5
"""In the class scenario only the labels teach the network to tell the tasks apart, so they weigh more."""


def fit(problem: Problem) -> Fit:
    """The teachers see exactly the augmented inputs that the student will see. So they can label patched ones too."""
    manifest = problem.context.manifest
    schedule = Schedule(problem, REPLAY_STEPS, patches=True)
    taught = [_teacher_probabilities(problem, schedule, task) for task in range(len(problem.tasks))]
    own_logits = [task.context.own_targets(len(manifest.stages) - 1) for task in problem.tasks]
    with_labels = label_loss(schedule)
    label_weight = LABEL_WEIGHT_ACROSS_TASKS if manifest.scenario == "class" else LABEL_WEIGHT

    def loss(task: int, part: slice, logits: Tensor) -> Tensor:
        student = (logits[:, own_logits[task]] / TEMPERATURE).log_softmax(dim=1)
        divergence = functional.kl_div(student, taught[task][part], reduction="batchmean")
        return TEMPERATURE**2 * divergence + label_weight * with_labels(task, part, logits)

    return Fit(fine_tune(problem, schedule, loss))


def _teacher_probabilities(problem: Problem, schedule: Schedule, task: int) -> Tensor:
    """`[drawn sample, own class]`."""
    problem.progress(0)
    teacher, stage = problem.tasks[task].own_network()
    logits = [teacher.logits(schedule.inputs(task, part), schedule.per_task) for part in schedule.parts(task)]
    if not logits:
        return torch.zeros(0)
    return (torch.cat(logits)[:, problem.tasks[task].context.own_targets(stage)] / TEMPERATURE).softmax(dim=1)


REMEDY = Remedy(fit, quick=False)
