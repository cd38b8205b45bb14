"""The views, in the order of the page."""

from kdrift_dashboard.compare.page import ASPECTS
from kdrift_dashboard.views import (
    allocation,
    blame,
    capacity,
    causes,
    class_similarity,
    embedding,
    excitation,
    forgetting,
    gallery,
    impressions,
    information,
    label_drift,
    mask_similarity,
    model_drift,
    recovery,
    repair,
    restoration,
    sequence,
    summary,
    task_choice,
    verdict,
)

VIEWS = (
    verdict.VIEW,
    causes.VIEW,
    summary.VIEW,
    forgetting.VIEW,
    task_choice.VIEW,
    allocation.VIEW,
    capacity.VIEW,
    mask_similarity.VIEW,
    sequence.VIEW,
    class_similarity.VIEW,
    impressions.VIEW,
    recovery.VIEW,
    restoration.VIEW,
    repair.VIEW,
    model_drift.VIEW,
    label_drift.VIEW,
    embedding.VIEW,
    gallery.VIEW,
    information.VIEW,
    blame.VIEW,
    excitation.VIEW,
)
PANELS = (*VIEWS, *(aspect.view() for aspect in ASPECTS))
"""All that has a place in the grid."""
