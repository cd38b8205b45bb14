"""Every panel in every state of its jobs, and components as HTML."""

import pytest
from dash import dcc, html

from kdrift_core.protocol.schemas import Job
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.pages import panel
from kdrift_dashboard.registry import VIEWS
from kdrift_dashboard.render.markup import markup
from kdrift_dashboard.render.report import Computed
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import DARK

STATES = {
    "absent": (None, "compute"),
    "queued": ({"state": "queued"}, "cancel"),
    "running": ({"state": "running", "progress": 0.5}, "cancel"),
    "failed": ({"state": "failed", "error": "the cause"}, "retry"),
    "cancelled": ({"state": "cancelled"}, "retry"),
    "inapplicable": ({"state": "succeeded", "not_applicable": "the cause"}, None),
}
"""The fields of a job in each, and the action on offer."""


class AllAlike(Computed):
    """A run whose jobs are all in one state."""

    may_request = True

    def __init__(self, manifest, fields):
        super().__init__(manifest, {})
        self.fields = fields

    def job(self, analysis, task, stage, **params):
        blank = {"id": "", "progress": 0, "error": None, "not_applicable": None}
        return self.fields and Job.model_construct(analysis=analysis, task=task, stage=stage, **blank | self.fields)

    def may_steer(self, job):
        return True

    def progress(self, job):
        return job.progress


@pytest.mark.parametrize("state", STATES)
def test_every_panel_names_the_state_of_its_job_and_offers_the_next_step(client, tiny, state):
    fields, step = STATES[state]
    asked = Selection(task="T1", stage="M3", layer="conv1", filter=0, sample=0)
    scene = Scene(AllAlike(client.manifest(tiny), fields), asked, DARK, asked)
    for view in VIEWS:
        text = markup(panel.draw(view, scene))
        if view.needs:
            assert f'class="notice {state}"' in text, view.key
            assert f"&quot;kind&quot;: &quot;{step}&quot;" in text if step else "the cause" in text, view.key


def test_text_stays_text_in_elements_attributes_and_figures():
    text = "'\"><b>&"
    escaped = "&#x27;&quot;&gt;&lt;b&gt;&amp;"
    assert markup(html.P([text, 0, None], title=text, hidden=False)) == f'<p title="{escaped}">{escaped}0</p>'
    assert markup(dcc.Textarea(value=text)) == f"<textarea>\n{escaped}</textarea>"
    figure = markup(dcc.Graph(id="a", figure={"data": [text, float("nan")]}, config={}))
    assert figure.split("'")[1] == '{"data":["&#39;\\"&gt;&lt;b&gt;&amp;",null],"config":{}}'
