"""(B) Buttons that choose a task, above that task's classes and its accuracy at each stage."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results.predictions import PERFORMANCE, Performance
from kdrift_dashboard.charts.layout import stage_axis
from kdrift_dashboard.figures import accuracy_axis, accuracy_line, graph, ring
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, class_chips, swatches, toggle


def draw(scene: Scene) -> list[Component | None]:
    """A button for each task, then the details of the chosen one."""
    chooser = html.Div([_task_button(scene, task.name) for task in scene.manifest.tasks], className="chips tasks")
    if scene.selection.task is None:
        return [chooser, notice("empty", "No task chosen" if scene.ended else "No task has ended yet")]
    performance = scene.optional(PERFORMANCE)
    accuracy = _accuracy(scene, performance) if performance else []
    task = scene.manifest.tasks[scene.task]
    details = caption(
        f"Learned at {scene.stages_on_offer[0]}",
        f"{task.test.size:,} test",
        f"{task.train.size:,} train" if task.train else "no training data",
    )
    return [chooser, class_chips(scene), *accuracy, details]


def _task_button(scene: Scene, name: str) -> Component:
    """The button is disabled for a task that was declared but has not ended."""
    has_ended = name in scene.ended
    title = name if has_ended else f"{name} has not ended yet"
    return toggle(name, {"task": name}, "button", name == scene.selection.task, disabled=not has_ended, title=title)


def _accuracy(scene: Scene, performance: Performance) -> list[Component | None]:
    """The task's accuracy by stage. A class-incremental run also shows its accuracy among its own classes only."""
    theme = scene.theme
    names = scene.stage_names
    accuracy = performance["accuracy"][:, scene.task]
    if scene.manifest.scenario == "class":
        given_task = performance["accuracy_given_task"][:, scene.task]
        traces = [
            accuracy_line("All seen classes", names, accuracy, {"color": theme.text}),
            accuracy_line("Given the task", names, given_task, {"color": theme.missing, "dash": "dot"}),
        ]
        key = {trace["name"]: trace["line"]["color"] for trace in traces}
    else:
        traces = [accuracy_line("Accuracy", names, accuracy, {"color": theme.text})]
        key = {}
    if scene.stage is not None and np.isfinite(accuracy[scene.stage]):
        traces.append(ring(theme, scene.stage, 100 * accuracy[scene.stage], 14))
    figure = graph(
        "accuracy",
        theme,
        traces,
        (scene.selection.run, scene.task),
        key=key,
        xaxis=stage_axis(theme, names, max_ticks=6, name_length=8),
        yaxis=accuracy_axis(theme),
    )
    return [figure, caption(*swatches(key)) if key else None]


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A click on a point selects its stage, unless the chosen task was not yet learned there."""
    return scene.choice_of_stage(marks[0].custom)


VIEW = View(
    key="task",
    letter="B",
    title="Task",
    hint="The panels below show this task.",
    draw=draw,
    size=(3, 300),
    extras=(PERFORMANCE,),
    follows=("task", "stage", "classes"),
    pick=pick,
)
