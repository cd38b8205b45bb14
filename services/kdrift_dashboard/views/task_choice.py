"""(B) The choice of a task, with its classes and its accuracy through the stages."""

import numpy as np
from dash import html
from dash.development.base_component import Component

from kdrift_core.results import Result
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_dashboard.figures import accuracy_axis, accuracy_line, axis, graph, named_ticks, ring
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.states import notice
from kdrift_dashboard.view import Changes, Point, View
from kdrift_dashboard.widgets import caption, class_chips, swatches, toggle


def draw(scene: Scene) -> list[Component | None]:
    """A button for each task, then the chosen one. A task that is only declared cannot be chosen."""
    buttons = [
        toggle(
            task.name,
            {"task": task.name},
            "button",
            task.name == scene.selection.task,
            disabled=task.name not in scene.ended,
            title=task.name if task.name in scene.ended else f"{task.name} has not ended yet",
        )
        for task in scene.manifest.tasks
    ]
    chooser = html.Div(buttons, className="chips tasks")
    if scene.selection.task is None:
        return [chooser, notice("empty", "No task chosen" if scene.ended else "No task has ended yet")]
    task, performance = scene.manifest.tasks[scene.task], scene.optional(PERFORMANCE)
    sizes = caption(
        f"Learned at {scene.stages_on_offer[0]}",
        f"{task.test.size:,} test",
        f"{task.train.size:,} train" if task.train else "no training data",
    )
    return [chooser, class_chips(scene), *(_accuracy(scene, performance) if performance else []), sizes]


def _accuracy(scene: Scene, performance: Result) -> list[Component | None]:
    theme, both = scene.theme, scene.manifest.scenario == "class"
    accuracy = performance["accuracy"][:, scene.task]
    traces = [
        accuracy_line("All seen classes" if both else "Accuracy", scene.stage_names, accuracy, {"color": theme.text})
    ]
    if both:
        given = performance["accuracy_given_task"][:, scene.task]
        traces.append(
            accuracy_line("Given the task", scene.stage_names, given, {"color": theme.missing, "dash": "dot"})
        )
    if scene.stage is not None and np.isfinite(accuracy[scene.stage]):
        traces.append(ring(theme, scene.stage, 100 * accuracy[scene.stage], 14))
    span = [-0.4, len(accuracy) - 0.6]
    key = {trace["name"]: trace["line"]["color"] for trace in traces if both and "line" in trace}
    figure = graph(
        "accuracy",
        theme,
        traces,
        (scene.selection.run, scene.task),
        key=key,
        xaxis=axis(
            theme, heading="Stage", range=span, showgrid=False, fixedrange=True, **named_ticks(scene.stage_names, 6, 8)
        ),
        yaxis=accuracy_axis(theme),
    )
    return [figure, caption(*swatches(key)) if key else None]


def pick(scene: Scene, marks: list[Point]) -> Changes:
    """A point is a stage, unless the task was not yet learned there."""
    return scene.choice_of_stage(marks[0].custom)


VIEW = View(
    key="task",
    letter="B",
    title="Task",
    hint="The views below follow this task.",
    draw=draw,
    size=(3, 300),
    extras=("performance",),
    follows=("task", "stage", "classes"),
    pick=pick,
)
