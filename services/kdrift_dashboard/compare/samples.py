"""The test samples that one run forgets and another keeps."""

import math

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.predictions import LABEL_DRIFT, PICTURES
from kdrift_dashboard.charts.images import picture_url
from kdrift_dashboard.charts.samples import has_diverged, mistake
from kdrift_dashboard.compare.columns import awaited
from kdrift_dashboard.compare.compared_runs import ComparedRun, ComparedRuns
from kdrift_dashboard.compare.comparison_view import ComparisonView
from kdrift_dashboard.states import job_notice, nothing_to_compare, notice
from kdrift_dashboard.widgets import caption, choice, link, pager, swatch, toggle
from kdrift_dashboard.wording import count

PAGE_SIZE = 24


def _forgotten(entry: ComparedRun) -> np.ndarray:
    return entry.scene.result(LABEL_DRIFT)["forgotten"][entry.scene.stage]


def _learned(entry: ComparedRun) -> np.ndarray:
    drift = entry.scene.result(LABEL_DRIFT)
    return drift["predicted"][entry.scene.stages[0]] == drift["label"]


def _same_samples(one: ComparedRun, other: ComparedRun) -> bool:
    return one.scene.manifest.tasks[one.scene.task].test == other.scene.manifest.tasks[other.scene.task].test


def _pair(lineup: ComparedRuns, ready: list[ComparedRun]) -> tuple[ComparedRun, ComparedRun]:
    """By default the run that forgets the most, and the one on the same samples that forgets the least."""
    by_id, ranked = {entry.id: entry for entry in ready}, sorted(ready, key=lambda entry: _forgotten(entry).mean())
    keeps = by_id.get(lineup.selection.keeps or "")
    matched = [one for one in ranked if any(other is not one and _same_samples(one, other) for other in ranked)]
    forgets = by_id.get(lineup.selection.forgets or "") or next(
        entry for entry in reversed(matched or ranked) if entry is not keeps
    )
    if keeps is None or keeps is forgets:
        keeps = max((e for e in ranked if e is not forgets), key=lambda entry: _same_samples(entry, forgets))
    return forgets, keeps


def draw(lineup: ComparedRuns) -> list[Component | None]:
    """The choice of the two runs, how their losses overlap, and a page of pictures."""
    task, stage = lineup.selection.task, lineup.selection.stage
    able = [entry for entry in lineup.runs if entry.scene.selection.stage]
    if len(able) < 2:
        return [notice("inapplicable", "Needs two runs", f"Only {able[0].label} has {task} at {stage}.")]
    if all(entry.scene.stage == entry.scene.stages[0] for entry in able):
        return [nothing_to_compare(able[0].scene)]
    lines = awaited(lineup, "label_drift", able)
    computed = [entry for entry in able if entry.scene.optional(LABEL_DRIFT)]
    ready = [entry for entry in computed if not has_diverged(entry.scene)]
    if diverged := "; ".join(entry.label for entry in computed if entry not in ready):
        lines.append(notice("inapplicable", "Diverged, and so left out", diverged))
    if len(ready) < 2:
        return lines
    forgets, keeps = _pair(lineup, ready)
    pair = {"forgets": forgets, "keeps": keeps}
    choosers = html.Div([part for key in pair for part in _chooser(ready, pair, key)], className="pair")
    if not _same_samples(forgets, keeps):
        why = f"The two runs recorded other inputs or labels for {task}, or another order, so no sample can be matched."
        return [choosers, notice("inapplicable", "The test sets differ", why), *lines]
    return [choosers, *_gallery(lineup, forgets, keeps), *lines]


def _chooser(ready: list[ComparedRun], pair: dict[str, ComparedRun], key: str) -> list[Component]:
    (other,) = pair.keys() - {key}
    chips = [
        toggle(
            [swatch(entry.colour), entry.label],
            {key: entry.id, other: pair[key if entry is pair[other] else other].id},
            "chip",
            entry is pair[key],
            title=entry.label,
        )
        for entry in ready
    ]
    title = {"forgets": "Forgotten by", "keeps": "Kept by"}[key]
    return [html.Span(title, className="muted"), html.Div(chips, className=f"chips {key}")]


def _gallery(lineup: ComparedRuns, forgets: ComparedRun, keeps: ComparedRun) -> list[Component | None]:
    # What one run never learned, it neither forgets nor keeps.
    learned = _learned(forgets) & _learned(keeps)
    lost, also = _forgotten(forgets) & learned, _forgotten(keeps) & learned
    samples, reverse = np.flatnonzero(lost & ~also), int((also & ~lost).sum())
    swap = choice(f"The other way round: {reverse:,}", {"forgets": keeps.id, "keeps": forgets.id})
    overlap = caption(
        f"Of {count(learned.sum(), 'test sample')} that both had learned, {forgets.label} forgets {lost.sum():,}",
        f"{keeps.label} forgets {also.sum():,}",
        f"Both forget {(lost & also).sum():,}",
    )
    if not len(samples):
        return [html.Div([html.Strong("No such sample", className="tally"), swap], className="tools"), overlap]
    pages = math.ceil(len(samples) / PAGE_SIZE)
    page = min(lineup.selection.page or 1, pages)
    follow = link("Select them in the run that forgets them", forgets.page(samples=samples), className="button")
    tools = [html.Strong(count(len(samples), "sample"), className="tally"), follow, swap, pager(page, pages)]
    cards = [_card(forgets, keeps, int(sample)) for sample in samples[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]
    pictured = any(entry.scene.optional(PICTURES) for entry in (forgets, keeps))
    return [
        html.Div(tools, className="tools"),
        html.Div(cards, className="lost"),
        overlap,
        None if pictured else job_notice(forgets.scene, "pictures", "Pictures"),
    ]


def _card(forgets: ComparedRun, keeps: ComparedRun, sample: int) -> Component:
    scene = forgets.scene
    pictures = scene.optional(PICTURES) or keeps.scene.optional(PICTURES)
    image = html.Img(src=picture_url(pictures["picture"][sample]), alt=f"Sample {sample}") if pictures else None
    legend, words = mistake(scene, sample)
    card = html.Figure([image, legend], className="card")
    return link(card, forgets.page(samples=[sample], sample=sample), title=f"{words} in {forgets.label}")


SAMPLES = ComparisonView(
    "samples",
    "Forgotten by one, kept by another",
    "Both runs had learned these. Beside each: true class → wrong prediction. Click one to follow it.",
    draw,
    ("label_drift", "pictures"),
    follows=("forgets", "keeps", "page", "layer"),
    about="stage",
)
