"""What kind of forgetting a task has: change one part of the network at a time, and measure the test accuracy."""

from typing import cast

import numpy as np

from kdrift_core.analyses.recovery.cause import decide, features_lost
from kdrift_core.analyses.recovery.experiments import Experiments
from kdrift_core.catalog import RecoveryOptions
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.numerics.intervals import paired, wilson
from kdrift_core.results.predictions import PREDICTIONS
from kdrift_core.results.recovery import (
    INTERVENTION_NAMES,
    BlockResets,
    Intervention,
    InterventionAccuracies,
    LayerSimilarity,
    Recovery,
)


def compute(context: Context, options: RecoveryOptions) -> Recovery:
    """Run every intervention that applies. Those that need no graph always do, so every run gets a verdict."""
    correct = _outcomes_from_predictions(context)
    resets: BlockResets = {"blocks": [], "reset_first": np.zeros(0), "reset_last": np.zeros(0)}
    similarity: LayerSimilarity = {"layers": [], "cka": np.zeros(0)}
    notes = []
    try:
        # Each outcome is kept as soon as it is known, since a later experiment may not apply.
        experiments = Experiments(context, options)
        correct.update(experiments.with_old_parts())
        resets = experiments.block_resets()
        similarity = experiments.layer_similarity()
        correct.update(experiments.fitted_to_training_sample())
    except NotApplicableError as error:
        notes.append(str(error))

    labels = context.test.labels
    chance = np.bincount(labels).max() / len(labels)
    measured = [name for name in INTERVENTION_NAMES if name in correct]
    accuracies = {name: float(correct[name].mean()) if name in correct else np.nan for name in INTERVENTION_NAMES}
    return {
        "cause": decide(correct, chance),
        **cast(InterventionAccuracies, accuracies),
        "features_lost": features_lost(correct),
        "chance": float(chance),
        "interventions": measured,
        "accuracy": np.array([correct[name].mean() for name in measured]),
        "interval": np.array([wilson(correct[name]) for name in measured]),
        "gain_interval": np.array([paired(correct[name], correct["after"]) for name in measured]),
        **resets,
        **similarity,
        "notes": notes,
    }


def _outcomes_from_predictions(context: Context) -> dict[Intervention, np.ndarray]:
    before = context.need(PREDICTIONS, context.own_stage)
    after = context.need(PREDICTIONS, context.stage)
    if before["diverged"] or after["diverged"]:
        raise NotApplicableError("Training had diverged, so there is nothing to intervene on.")
    labels = before["label"]
    correct: dict[Intervention, np.ndarray] = {
        "before": before["predicted"] == labels,
        "after": after["predicted"] == labels,
    }
    if context.manifest.scenario == "class":
        correct["given_task_before"] = before["predicted_given_task"] == labels
        correct["given_task"] = after["predicted_given_task"] == labels
    return correct
