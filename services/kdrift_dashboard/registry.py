"""The list of views. To add a view, write a file under views/ and list its `VIEW` here."""

from kdrift_dashboard.compare.page import COMPARISON_VIEWS
from kdrift_dashboard.views import (
    allocation,
    blame,
    capacity,
    causes,
    class_similarity,
    confusion,
    embedding,
    excitation,
    forgetting,
    gallery,
    history,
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
    confusion.VIEW,
    history.VIEW,
    information.VIEW,
    blame.VIEW,
    excitation.VIEW,
)
"""The views of one run, in the order in which the page shows them."""
PANELS = (*VIEWS, *(aspect.view() for aspect in COMPARISON_VIEWS))
"""Every view that has a panel in the page's grid: the views of one run, then those that compare runs."""
