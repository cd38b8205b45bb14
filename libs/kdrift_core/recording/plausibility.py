"""Warns of recordings whose numbers are the user's own, but which look unintended."""

import numpy as np

from kdrift_core.errors import warn
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.recording.stages import StageWriter
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.reader import Run
from kdrift_core.run.samples import Samples

SAMPLES = 100
FEWEST_SAMPLES = 20


def warn_about_task(run: Run) -> None:
    """Compare the newest task with the earlier ones, and its training inputs with its test inputs."""
    manifest = run.manifest
    *earlier, task = manifest.tasks
    if manifest.scenario == "class" and any(set(task.classes) & set(other.classes) for other in earlier):
        warn(
            f"{task.name} has labels of earlier tasks, which count as the same classes. Unless classes "
            "really recur, give each task only its own test samples, with labels that no other task uses."
        )
    if manifest.scenario != "task" and manifest.task_head is None:
        _warn_if_a_class_has_moved(manifest)
    if (train := run.train(len(earlier))) is not None:
        _warn_if_scaled_differently(task.name, train, run.test(len(earlier)))


def _warn_if_a_class_has_moved(manifest: Manifest) -> None:
    *earlier, task = manifest.tasks
    for other in earlier:
        old_labels = dict(zip(other.class_names, other.classes, strict=True))
        old_pairs = set(zip(other.class_names, other.classes, strict=True))
        for name, label in zip(task.class_names, task.classes, strict=True):
            if name in old_labels and (name, label) not in old_pairs:
                warn(
                    f"The class {name!r} has the label {old_labels[name]} in {other.name} and {label} in {task.name}, "
                    "though they share one output. What follows will look like forgetting. Number the classes alike."
                )
                return


def _warn_if_scaled_differently(task: str, train: Samples, test: Samples) -> None:
    if min(train.size, test.size) < FEWEST_SAMPLES:
        return
    inputs = [samples.inputs(balanced_sample(samples.labels, SAMPLES)) for samples in (train, test)]
    if not inputs[0].is_floating_point() or min(x.numel() for x in inputs) < 200:
        return
    means = [float(x.float().mean()) for x in inputs]
    spreads = [float(x.float().std()) for x in inputs]
    # Augmentation moves both by far less than a missing normalisation does.
    if max(spreads) > 1.6 * min(spreads) or abs(means[0] - means[1]) > 0.75 * max(spreads):
        warn(
            f"The training inputs of {task} have the mean {means[0]:.3g} and the standard deviation {spreads[0]:.3g}, "
            f"and its test inputs {means[1]:.3g} and {spreads[1]:.3g}. Give both with the model's normalisation: "
            "the verdict fits heads and statistics to the training inputs."
        )


def warn_about_stage(manifest: Manifest, writer: StageWriter) -> None:
    """Look at the newest stage, which `writer` has evaluated."""
    *earlier, stage = manifest.stages
    if stage.diverged:
        warn(f"The output of {stage.name} is not finite. The stage is marked, and left out of the analyses.")
    if writer.runner.gives_probabilities and not earlier:
        warn(
            "The model ends in a softmax or a sigmoid, so its logits are recorded in place of its output. "
            "If you train it with `cross_entropy`, that takes the logits too."
        )
    told = {evaluation.problem for old in earlier for evaluation in old.evaluations.values()}
    for problem in {evaluation.problem for evaluation in stage.evaluations.values()} - told - {None}:
        warn(
            f"The forward pass of {stage.name} cannot be captured: {problem}. Accuracy and label drift are "
            "recorded; the other analyses need a `forward=` that stays within PyTorch."
        )
    if stage.ends_task is not None and not stage.diverged:
        _warn_if_unchanged(manifest)
        _warn_if_inaccurate(manifest, writer, stage.ends_task)


def _warn_if_unchanged(manifest: Manifest) -> None:
    *earlier, stage = (manifest.stages[end] for end in manifest.task_ends)
    for old in earlier:
        if old.weights == stage.weights and old.evaluations[0] == stage.evaluations[0]:
            warn(
                f"{stage.name} has the same weights as {old.name}, so no forgetting can show between them. Is this "
                "the model that was trained? A `state_dict()` that is kept without `copy.deepcopy` follows the model."
            )
            return


def _warn_if_inaccurate(manifest: Manifest, writer: StageWriter, task: int) -> None:
    """A task that was just trained should score above chance, and no worse on its training samples."""
    record = manifest.tasks[task]
    evaluation = manifest.stages[-1].evaluations[task]
    test = writer.run.test(task)
    chosen = balanced_sample(test.labels, SAMPLES)
    if len(chosen) < FEWEST_SAMPLES or len(record.classes) < 2:
        return
    accuracy = writer.accuracy(task, evaluation, test, chosen)
    chance = 1 / len(record.classes)
    if accuracy <= chance + 1.5 * np.sqrt(chance * (1 - chance) / len(chosen)):
        warn(
            f"{record.name} scores {accuracy:.0%} among its own classes right after its training, which is near "
            "chance or below. If your own evaluation is better, check the class order (`classes=`) and "
            "that the test inputs have the training normalisation."
        )
    elif (train := writer.run.train(task)) is not None and train.size >= SAMPLES // 2:
        on_train = writer.accuracy(task, evaluation, train, balanced_sample(train.labels, SAMPLES // 2))
        if on_train < accuracy - 0.3:
            warn(
                f"{record.name} scores {on_train:.0%} on its training samples and {accuracy:.0%} on its test samples. "
                "Give `train=` with the labels and the transform of `test=`: the verdict fits heads to it."
            )
