import itertools
import shutil
from functools import cache

import httpx
import pytest

from kdrift_core.protocol.schemas import API_PREFIX
from kdrift_core.run.folder import RunFolder
from tests.support.runs import record_tiny


@pytest.fixture(scope="package")
def new_run(tmp_path_factory):
    """Makes a run whose id and job keys no server has seen. Runs with one seed share their blobs."""
    batch_sizes = itertools.count(200)

    @cache
    def recorded(seed):
        return record_tiny(tmp_path_factory.mktemp("recorded") / "run", seed=seed)

    def copy(tasks=2, seed=0):
        folder = RunFolder(shutil.copytree(recorded(seed), tmp_path_factory.mktemp("copy") / "run"))
        whole, size = folder.read_manifest(), next(batch_sizes)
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
