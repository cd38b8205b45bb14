"""An embedded API inside the test's own process, so that a test can patch it and reach its store."""

from fastapi.testclient import TestClient
from pydantic import SecretStr

from kdrift_api.app import create_app
from tests.support.deployment import fresh_settings

TOKEN = "a token for this test"


def api(folder, **overrides):
    app = create_app(fresh_settings("embedded", folder, admin_token=SecretStr(TOKEN), **overrides))
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return TestClient(app, "http://localhost", raise_server_exceptions=False, headers=headers)
