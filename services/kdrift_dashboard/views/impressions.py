"""The inputs that the method crafted to stand for the chosen task, each with the label that it aimed at."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.subnetworks import SUBNETWORKS
from kdrift_dashboard.charts.images import picture_url
from kdrift_dashboard.charts.subnetworks import has_impressions
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import View
from kdrift_dashboard.widgets import swatch, toggle
from kdrift_dashboard.wording import percent

CLASSES_NAMED = 5
MAX_SETS = 50


def draw(scene: Scene) -> list[Component | None]:
    """A button for each set, above the chosen task's set that is nearest to the chosen stage."""
    result, task = scene.result(SUBNETWORKS), scene.task
    sets = [(old, stage) for stage, record in enumerate(scene.manifest.stages) for old in sorted(record.impressions)]
    own = [stage for old, stage in sets if old == task]
    nearest = min(own, key=lambda stage: abs(stage - (scene.stage or 0)), default=None)
    # A hundred tasks have thousands of sets. The task is then chosen elsewhere.
    offered = sets if len(sets) <= MAX_SETS else [(task, stage) for stage in own]
    buttons = [
        toggle(
            f"{scene.ended[old]} at {scene.stage_names[stage]}",
            {"task": scene.ended[old], "stage": scene.stage_names[stage]},
            "button",
            (old, stage) == (task, nearest),
        )
        for old, stage in offered
    ]
    chooser = html.Div(buttons, className="chips sets")
    if nearest is None:
        return [
            chooser,
            notice(
                "empty",
                f"None were crafted of {scene.selection.task}",
                "Choose a set above." if offered else "Choose an earlier task.",
            ),
        ]
    shown = (result["impression_task"] == task) & (result["impression_stage"] == nearest)
    why = result["impression_note"]
    return [
        chooser,
        html.Div([_card(scene, place) for place in np.flatnonzero(shown).tolist()], className="scroll impressions"),
        notice("inapplicable", "No pictures", why) if why else None,
    ]


def _card(scene: Scene, place: int) -> Component:
    result, classes = scene.result(SUBNETWORKS), scene.manifest.tasks[scene.task].classes
    label, target = int(result["impression_label"][place]), result["impression_target"][place, : len(classes)]
    name, picture = scene.class_names[label], result["impression_picture"][place]
    shares = (f"{scene.class_names[classes[k]]}: {percent(target[k])}" for k in np.argsort(-target)[:CLASSES_NAMED])
    parts = [
        html.Img(src=picture_url(picture), alt=f"Impression of {name}") if picture.size else None,
        html.Figcaption([swatch(scene.class_colour(label)), name]),
        html.Figcaption(percent(target.max()), className="muted"),
    ]
    faded = scene.selection.classes and label not in scene.selection.classes
    return html.Figure(parts, title="\n".join(shares), className="faded" if faded else "")


VIEW = View(
    key="impressions",
    letter="",
    title="Impressions",
    hint="Inputs crafted in place of old data, each with the top class of its soft label. Many look like noise.",
    draw=draw,
    size=(12, 270),
    needs=(SUBNETWORKS,),
    follows=("stage", "classes"),
    about="task",
    applies=has_impressions,
)
