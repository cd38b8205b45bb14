"""What each task takes of the network, how alike tasks and classes are, and the impressions of old tasks."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.network.inspect.layers import layers_and_heads, record_calls
from kdrift_core.network.inspect.reach import leaky, probe_batch
from kdrift_core.numerics.images import as_bytes, as_images
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.numerics.shapes import corner, enclosing
from kdrift_core.numerics.similarity import class_similarity, mask_similarity
from kdrift_core.results import Result

MAX_CELLS = 2**26
PICTURES, PICTURE_SIDE = 48, 64
"""For each set of impressions."""
CLOSED = 1e-6
"""A feature below this share of the largest is gated off: a soft gate is seldom exactly 0."""


def compute(context: Context, options: Options) -> Result:
    """One stage's masks are mapped from disk at a time, and never stacked."""
    manifest = context.manifest
    if not manifest.has_subnetworks:
        raise NotApplicableError("The run has no masks and no impressions. Record it with `Recorder(..., masks=...)`.")
    tasks, classes = len(manifest.tasks), max(len(task.classes) for task in manifest.tasks)
    if max(len(manifest.stages) * tasks**2, tasks * classes**2) > MAX_CELLS:
        raise NotApplicableError(f"Comparing all its tasks, or all their classes, takes over {MAX_CELLS:,} numbers.")
    similarity, notes = np.full((tasks, classes, classes), np.nan, dtype=np.float32), list[str]()
    for task in range(len(manifest.task_ends)):
        try:
            found = class_similarity(_head_rows(context.on_task(task))).cpu().numpy()
            similarity[task, : len(found), : len(found)] = found
            notes.append("")
        except NotApplicableError as error:
            notes.append(str(error))
    return {**_masks(context), "class_similarity": similarity, "class_notes": notes, **_impressions(context, classes)}


def _masks(context: Context) -> Result:
    stages, tasks = context.manifest.stages, len(context.manifest.tasks)
    ranks = {layer: len(shape) for stage in stages for layer, shape in stage.mask_shapes.items()}
    size, taken, reused = np.full((3, len(stages), len(ranks)), np.nan)
    used = np.full((len(stages), tasks, len(ranks)), np.nan)
    similarity = np.full((len(stages), tasks, tasks), np.nan, dtype=np.float32)
    own, before = np.full_like(size, np.nan), dict[int, dict[str, Tensor]]()
    places = {layer: place for place, layer in enumerate(ranks)}
    for index, stage in enumerate(stages):
        context.progress(index / len(stages))
        stored, ended = context.run.masks(index), sum(end <= index for end in context.manifest.task_ends)
        masks = [
            {layer: stored.get(task, {}).get(layer, _nothing(shape)) for layer, shape in stage.mask_shapes.items()}
            for task in range(ended)
        ]
        if not (masks and stage.mask_shapes):
            continue
        for layer, shape in stage.mask_shapes.items():
            now, place = [task[layer] for task in masks], places[layer]
            if any(mask.ndim != len(shape) for mask in now):
                raise NotApplicableError(f"The masks of {layer} change between units and weights at {stage.name}.")
            size[index, place], taken[index, place] = np.prod(shape), _union(now).count_nonzero()
            used[index, :ended, place] = [int(mask.count_nonzero()) for mask in now]
            if stage.ends_task is not None:
                own[index, place] = used[index, ended - 1, place]
                reused[index, place] = _reused(now, layer, before)
        similarity[index, :ended, :ended] = mask_similarity(masks).numpy()
        before = dict(enumerate(masks))
    return {
        "layers": list(ranks),
        "per_weight": np.array([rank > 1 for rank in ranks.values()], dtype=bool),
        "size": size,
        "new": own - reused,
        "reused": reused,
        "reserved": taken - own,
        "free": size - taken,
        "capacity": taken / size,
        "used": used,
        "mask_similarity": similarity,
    }


def _reused(now: list[Tensor], layer: str, before: Mapping[int, Mapping[str, Tensor]]) -> int:
    """Earlier tasks count as they were a stage ago: what the newest has just handed back to one is still new."""
    earlier = [before.get(task, {}).get(layer, mask) for task, mask in enumerate(now[:-1])]
    held = _union([_nothing(now[-1].shape), *(mask for mask in earlier if mask.ndim == now[-1].ndim)])
    both = corner(held, now[-1])
    return int((held[both] & now[-1][both]).count_nonzero())


def _nothing(shape: Sequence[int]) -> Tensor:
    return torch.zeros([1] * len(shape), dtype=torch.bool)


def _union(masks: list[Tensor]) -> Tensor:
    union = torch.zeros(enclosing(*masks), dtype=torch.bool)
    for mask in masks:
        union[corner(mask)] |= mask
    return union


def _head_rows(context: Context) -> Tensor:
    """`[class, feature]` at the task's own stage, without the features that are gated off."""
    stage = context.own_stage
    network, width = context.network(stage), context.manifest.stages[stage].evaluations[context.task].width
    heads = [layer for layer in layers_and_heads(network, context.probe()) if layer.is_head and layer.used.any()]
    if len(heads) != 1 or heads[0].calls[0].window or heads[0].filters != width:
        raise NotApplicableError("The task's head is not one linear layer with a row for each class.")
    step, classes = heads[0].calls[0].step, context.manifest.tasks[context.task].classes
    calls, _ = record_calls(network, probe_batch(network, context.probe()), leaky(network.program))
    features, weight = calls[step][0][:2]
    reach = features.abs().flatten(0, -2).amax(dim=0)
    rows = [network.columns[place] for place in context.targets(np.array(classes), stage).tolist()]
    return weight[rows] * (reach > CLOSED * reach.max())


def _impressions(context: Context, classes: int) -> Result:
    places, pictures, targets = list[tuple[int, int, int]](), list[Tensor](), [np.zeros((0, classes), np.float32)]
    note = ""
    for stage, record in enumerate(context.manifest.stages):
        for task in sorted(record.impressions):
            x, labels = context.run.impressions(task, stage)
            top = labels.argmax(dim=1).numpy()
            kept = balanced_sample(top, PICTURES)
            kept = kept[top[kept].argsort(kind="stable")]
            places += [(stage, task, context.manifest.tasks[task].classes[place]) for place in top[kept]]
            targets.append(np.pad(labels[kept].numpy(), ((0, 0), (0, classes - labels.shape[1]))))
            try:
                images = as_images(x[kept]).nan_to_num(0, 0, 0)
            except NotApplicableError as error:
                note = str(error)
                continue
            low, high = (extreme((1, 2, 3), keepdim=True) for extreme in (images.amin, images.amax))
            pictures.append(as_bytes(images, low, high, PICTURE_SIDE))
    if len({picture.shape[1:] for picture in pictures}) > 1:
        note = "The tasks' inputs differ in shape."
    stages, tasks, top_labels = np.array(places, dtype=np.int64).reshape(-1, 3).T
    shown = torch.cat(pictures).numpy() if pictures and not note else np.zeros((len(places), 0, 0, 1), np.uint8)
    return {
        "impression_stage": stages,
        "impression_task": tasks,
        "impression_label": top_labels,
        "impression_target": np.concatenate(targets),
        "impression_picture": shown,
        "impression_note": note,
    }
