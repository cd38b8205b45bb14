"""The fixtures that the tests of the API, of the worker and of both together share."""

import itertools
import shutil

import httpx
import pytest

from kdrift_core.protocol.schemas import API_PREFIX
from kdrift_core.run.folder import RunFolder
from tests.support.runs import record_tiny

_BATCH_SIZES = itertools.count(200)
_RECORDED = {}
"""The recorded run of each seed. It is kept here, since pytest sets a fixture up again for each folder."""


@pytest.fixture(scope="package")
def new_run(tmp_path_factory):
    """Makes a run whose id and job keys no server has seen. Runs with one seed share their blobs."""

    def recorded(seed):
        if seed not in _RECORDED:
            _RECORDED[seed] = record_tiny(tmp_path_factory.mktemp("recorded") / "run", seed=seed)
        return _RECORDED[seed]

    def copy(tasks=2, seed=0):
        folder = RunFolder(shutil.copytree(recorded(seed), tmp_path_factory.mktemp("copy") / "run"))
        whole = folder.read_manifest()
        size = next(_BATCH_SIZES)
        start = {"tasks": whole.tasks[:tasks], "stages": whole.stages[:tasks]}
        folder.write_manifest(whole.model_copy(update={"id": f"{size:016x}", "batch_size": size, **start}))
        return folder

    return copy


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture
def http(server):
    headers = {"Authorization": f"Bearer {server.token}"}
    with httpx.Client(base_url=server.url + API_PREFIX, headers=headers, timeout=60) as http:
        yield http
