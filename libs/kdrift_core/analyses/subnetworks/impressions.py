"""A few of the inputs that a method crafted in place of old data, as pictures with their soft labels."""

import numpy as np
import torch
from torch import Tensor

from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.numerics.images import as_bytes, as_images
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.results.subnetworks import Impressions

PICTURES = 48
"""How many are shown for each old task at each stage."""
PICTURE_SIDE = 64


def impressions(context: Context, most_classes: int) -> Impressions:
    """Ordered by stage, task and most probable class. If they cannot be shown as pictures, the note says why."""
    rows: list[tuple[int, int, int]] = []
    pictures: list[Tensor] = []
    soft_labels = [np.zeros((0, most_classes), np.float32)]
    note = ""
    for stage, record in enumerate(context.manifest.stages):
        for task in sorted(record.impressions):
            x, labels = context.run.impressions(task, stage)
            top_class = labels.argmax(dim=1).numpy()
            shown = balanced_sample(top_class, PICTURES)
            shown = shown[top_class[shown].argsort(kind="stable")]
            rows += [(stage, task, context.manifest.tasks[task].classes[index]) for index in top_class[shown]]
            soft_labels.append(np.pad(labels[shown].numpy(), ((0, 0), (0, most_classes - labels.shape[1]))))
            try:
                pictures.append(_as_pictures(x[shown]))
            except NotApplicableError as error:
                note = str(error)
    if len({picture.shape[1:] for picture in pictures}) > 1:
        note = "The tasks' inputs differ in shape."
    stages, tasks, top_labels = np.array(rows, dtype=np.int64).reshape(-1, 3).T
    no_pixels = np.zeros((len(rows), 0, 0, 1), np.uint8)
    return {
        "impression_stage": stages,
        "impression_task": tasks,
        "impression_label": top_labels,
        "impression_target": np.concatenate(soft_labels),
        "impression_picture": torch.cat(pictures).numpy() if pictures and not note else no_pixels,
        "impression_note": note,
    }


def _as_pictures(x: Tensor) -> Tensor:
    """Each is stretched over its own range, since crafted inputs have no common scale."""
    images = as_images(x).nan_to_num(0, 0, 0)
    low = images.amin((1, 2, 3), keepdim=True)
    high = images.amax((1, 2, 3), keepdim=True)
    return as_bytes(images, low, high, PICTURE_SIDE)
