"""Test helpers that make users, upload copies of runs, and post callbacks as a browser would."""

import secrets
import shutil
import tempfile
from pathlib import Path

from kdrift_core.client import Client
from kdrift_core.run.folder import RunFolder

UPDATE = "/_dash-update-component"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Person(Client):
    """A new user of a server, with a token named `laptop`."""

    def __init__(self, server, name, role):
        with server.client() as admin:
            admin.set_user(name, role)
            self.name, self.token = name, admin.create_token(name, "laptop")
        super().__init__(server.url, self.token)


def upload_copy(client, folder, **changes):
    """Upload a run under a new id, with these fields of its manifest changed, and return the id."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = RunFolder(shutil.copytree(folder, Path(scratch) / "run"))
        copy.write_manifest(copy.read_manifest().model_copy(update={"id": secrets.token_hex(8), **changes}))
        return client.upload(copy.path).id


def callback_body(callback, values):
    """The request body that calls one callback of `/_dash-dependencies`. `values` are keyed by `id.property`."""

    def filled(sources):
        return [source | {"value": values.get("{id}.{property}".format(**source))} for source in sources]

    outputs = [output.split(".") for output in callback["output"].strip(".").split("...")]
    return {
        "output": callback["output"],
        "outputs": [{"id": name, "property": attribute} for name, attribute in outputs],
        "inputs": filled(callback["inputs"]),
        "state": filled(callback["state"]),
        "changedPropIds": list(values),
    }


def server_callbacks(http, token):
    return [c for c in http.get("/_dash-dependencies", headers=bearer(token)).json() if not c["clientside_function"]]


def page_values(search, event=None):
    """The values that a browser would send from the page at this query string, after this event."""
    return {"url.search": search, "theme.data": "light", "poll.n_intervals": 0, "event.data": event}
