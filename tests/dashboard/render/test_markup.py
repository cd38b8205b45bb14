"""Components as HTML."""

from dash import dcc, html

from kdrift_dashboard.render.markup import markup


def test_text_stays_text_in_elements_attributes_and_figures():
    text = "'\"><b>&"
    escaped = "&#x27;&quot;&gt;&lt;b&gt;&amp;"
    assert markup(html.P([text, 0, None], title=text, hidden=False)) == f'<p title="{escaped}">{escaped}0</p>'
    assert markup(dcc.Textarea(value=text)) == f"<textarea>\n{escaped}</textarea>"
    figure = markup(dcc.Graph(id="a", figure={"data": [text, float("nan")]}, config={}))
    assert figure.split("'")[1] == '{"data":["&#39;\\"&gt;&lt;b&gt;&amp;",null],"config":{}}'
