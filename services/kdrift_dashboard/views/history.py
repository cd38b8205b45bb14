"""(E) One sample at every stage: what it is taken for, and how surely."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.planning.planner import EAGER_TASKS
from kdrift_core.results import Result
from kdrift_core.results.predictions import CONFIDENCE, LABEL_DRIFT, PICTURES
from kdrift_dashboard.charts.class_rows import class_rows, row_of
from kdrift_dashboard.charts.images import picture_url
from kdrift_dashboard.charts.samples import followed, on_show, predicted_name
from kdrift_dashboard.figures import Trace, axis, graph, hover, named_ticks, stage_band
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import compute, job_notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, choice, facts, swatches
from kdrift_dashboard.wording import percent

MAX_TICKS = 7


def _sample(scene: Scene) -> int:
    """The one that is followed, or else the gallery's first."""
    sample = followed(scene)
    return int(next(iter(on_show(scene)), 0)) if sample is None else sample


def asks(scene: Scene) -> list[tuple[str, Scene]]:
    """Confidence costs a pass over the test set for each stage, so a long run waits to be asked."""
    wanted = scene.selection.sample is not None and len(scene.ended) <= EAGER_TASKS
    return [("confidence", scene), ("pictures", scene)] if wanted else []


def draw(scene: Scene) -> list[Component | None]:
    """The sample beside its predictions, which lie above its probabilities once those are computed."""
    drift, confidence, theme = scene.result(LABEL_DRIFT), scene.optional(CONFIDENCE), scene.theme
    sample = _sample(scene)
    label, predicted = int(drift["label"][sample]), drift["predicted"][:, sample]
    stages = np.flatnonzero([scene.task in stage.evaluations for stage in scene.manifest.stages])
    rows = class_rows(scene.manifest, scene.task, np.append(predicted[stages], label), room=len(stages) + 1)
    fixed, size = {"fixedrange": True}, 9 if len(stages) <= 20 else 5
    colours = np.select([predicted == label, predicted < 0], [theme.good, theme.missing], theme.harm)[stages]
    path = {
        "name": "predicted",
        "y": row_of(rows, predicted[stages]),
        "line": {"color": theme.line, "width": 1.5},
        "marker": {"color": colours, "size": size, "symbol": np.where(predicted == label, "circle", "x")[stages]},
    }
    shared = {"x": stages, "customdata": stages, "mode": "lines+markers", "cliponaxis": False}
    shared |= hover(*(_tip(scene, stage, sample, confidence) for stage in stages.tolist()))
    ticks = named_ticks(scene.stage_names[stages[0] :], 8, 10)
    ticks = named_ticks(scene.stage_names) | {"ticktext": ticks["ticktext"], "tickvals": stages[0] + ticks["tickvals"]}
    figure = graph(
        "history",
        theme,
        [shared | trace for trace in (path, *_probabilities(scene, confidence, stages, sample, size - 3))],
        (scene.selection.run, scene.task),
        key=_key(scene, confidence),
        xaxis=axis(theme, heading="Stage", range=[stages[0] - 0.5, stages[-1] + 0.5], showgrid=False, **fixed, **ticks)
        | {"anchor": "y2" if confidence else "y"},
        yaxis=axis(theme, "Predicted as", domain=[0.5 if confidence else 0, 1], range=[len(rows) - 0.5, -0.5], **fixed)
        | named_ticks([name for name, _ in rows], MAX_TICKS, 18),
        yaxis2=axis(theme, "Probability (%)", domain=[0, 0.43], range=[0, 100], tickvals=[0, 50, 100], **fixed),
        shapes=stage_band(theme, scene.stage),
    )
    body = html.Div([_portrait(scene, sample), figure], className="columns")
    return [body, _footer(scene, confidence)]


def _tip(scene: Scene, stage: int, sample: int, confidence: Result | None) -> str:
    text = (
        f"{scene.stage_names[stage]}: {predicted_name(scene, scene.result('label_drift')['predicted'][stage, sample])}"
    )
    if confidence is None:
        return text
    sure, true = (percent(float(confidence[name][stage, sample])) for name in ("predicted_class", "true_class"))
    return f"{text}, {sure}\nTrue class {true}"


def _probabilities(scene: Scene, confidence: Result | None, stages: np.ndarray, sample: int, size: int) -> list[Trace]:
    lines = {"predicted_class": scene.theme.missing, "true_class": scene.theme.accent} if confidence else {}
    return [
        {
            "name": name.replace("_", " "),
            "yaxis": "y2",
            "y": (100 * confidence[name][stages, sample].astype(float)).round(2),
            "line": {"color": colour, "width": 1.5},
            "marker": {"size": size},
        }
        for name, colour in lines.items()
        if confidence
    ]


def _portrait(scene: Scene, sample: int) -> Component:
    drift, pictures, later = scene.result(LABEL_DRIFT), scene.optional(PICTURES), scene.stages[1:]
    label, lost = drift["label"][sample], np.flatnonzero(drift["forgotten"][:, sample])
    right = drift["predicted"][:, sample] == label
    lines = [("Sample", f"#{sample}"), ("True class", scene.class_names[label])]
    if right[scene.stages[0]]:
        lines.append(("Forgotten at", scene.stage_names[lost[0]] if len(lost) else "never"))
    else:
        lines.append(("Learned", "no"))
    lines += [("Right later", f"{right[later.start :].sum()} of {len(later)}")] if later else []
    picture = html.Img(src=picture_url(pictures["picture"][sample]), alt=f"Sample {sample}") if pictures else None
    release = choice("Stop following", {"sample": None}) if followed(scene) is not None else None
    return html.Div([picture, facts(lines), release], className="scroll portrait")


def _key(scene: Scene, confidence: Result | None) -> dict[str, str]:
    theme = scene.theme
    lines = {"true class": theme.accent, "predicted class": theme.missing} if confidence else {}
    return {"right": theme.good, "wrong": theme.harm} | lines


def _footer(scene: Scene, confidence: Result | None) -> Component | None:
    if confidence is None and scene.job(CONFIDENCE):
        return job_notice(scene, "confidence", "Confidence")
    key = caption(*swatches(_key(scene, confidence)))
    more = None if confidence else html.Span(compute(scene, "Show confidence", "confidence"), className="pager")
    return html.Div([key, more], className="tools")


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A mark is a stage, at which the same sample is followed."""
    return scene.choice_of_stage(marks[0].custom) | {"sample": _sample(scene)}


VIEW = View(
    key="history",
    letter="E",
    title="Sample history",
    hint="One sample at every stage.",
    usage="Click an image or a dot to follow another.",
    draw=draw,
    size=(6, 380),
    needs=(LABEL_DRIFT,),
    extras=("confidence", "pictures"),
    asks=asks,
    follows=("classes", "samples", "sample"),
    about="stage",
    pick=pick,
)
