"""What the application serves by itself."""

from kdrift_dashboard import app


def test_plotly_is_read_from_disk_only_once(monkeypatch, tmp_path):
    script = app._plotly(None).body
    assert script.endswith(app.PLOTLY.read_bytes())
    monkeypatch.setattr(app, "PLOTLY", tmp_path / "absent.js")
    assert app._plotly(None).body == script
