"""Which filters the rise in a task's loss is due to, and what restoring them brings back."""

from collections import defaultdict

import numpy as np

from kdrift_core.analyses.blame.restoration import restoration_curves
from kdrift_core.catalog import BlameOptions
from kdrift_core.context import Context
from kdrift_core.evaluation.search import TaskObjective
from kdrift_core.network.edit.layer_filters import copy_shared_weights, find_layer_filters, source_keys
from kdrift_core.network.edit.path_integral import integrate, share_out, total
from kdrift_core.network.inspect.buffers import mask_keys
from kdrift_core.network.inspect.layers import find_layers
from kdrift_core.results import Result
from kdrift_core.results.filters import describe_filters


def compute(context: Context, options: BlameOptions) -> Result:
    """Walk from the task's own stage to this one on the training sample; then restore by each ranking and test."""
    own, later = context.network(context.own_stage), context.network(context.stage)
    train = context.trial("train", options.train_samples, context.stage, options.seed)
    units = find_layer_filters(later, find_layers(later, context.probe()))
    source = context.run.state_dict(context.own_stage, context.task)
    masks = mask_keys(later, [source, later.state])
    start = later.with_state(
        {key: value for key, value in copy_shared_weights(later.state, source).items() if key not in masks}
    )
    loss_before = context.trial("train", options.train_samples, context.own_stage, options.seed).loss(own)
    loss_start, loss_after = train.loss(start), train.loss(later)
    elements, steps = integrate(start, later, train.gradient, loss_after - loss_start)
    blame, rest = share_out(units, elements)
    other: dict[str, float] = defaultdict(float)
    for step, values in rest.items():
        other[next(source_keys(later, step), "constants")] += total(values)
    # A unit that is out of use by now may have lost its use on the way.
    defined = np.concatenate([u.layer.used.cpu().numpy() & bool(u.parts) for u in units]) | (blame != 0)
    axis = describe_filters({entry.layer.name: entry.layer.filters for entry in units})

    test = context.trial("test", options.test_samples, context.own_stage, options.seed)
    return {
        "blame": np.where(defined, blame, np.nan),
        "layer_blame": np.bincount(axis["filter_layer"], blame),
        "other": float(sum(other.values())),
        "other_names": list(other),
        "other_blame": np.array(list(other.values()), dtype=np.float64),
        "new_classes": loss_start - loss_before,
        "loss_rise": loss_after - loss_before,
        "remainder": loss_after - loss_start - float(blame.sum()) - sum(other.values()),
        "steps": steps,
        "train_sample": train.chosen,
        **restoration_curves(context, options, TaskObjective(later, units, train), source, start, blame, defined, axis),
        "before": float(test.correct(own).mean()),
        "test_sample": test.chosen,
        **axis,
    }
