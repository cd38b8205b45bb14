"""Measures a full and busy server, and a large upload, on real Postgres, Redis and MinIO."""

import argparse
import http.client
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import torch
from sqlalchemy import insert, select, text
from torch import nn

from kdrift_core import Recorder
from kdrift_core.client import Client
from kdrift_core.client.api import POLL_SECONDS
from kdrift_core.run.folder import RunFolder
from kdrift_store.db.tables import jobs, runs
from kdrift_store.store import Store
from kdrift_train.training import train
from tests.support.deployment import Deployment, deployment
from tests.support.runs import record_tiny

RUNS = 1000
JOBS_PER_RUN = 100
USERS = 10
POLLERS = 50
UPLOADERS = 4
UPLOADS_EACH = 12
_UPLOAD = "import sys; from kdrift_core.client import Client; c = Client(); [c.upload(run) for run in sys.argv[1:]]"


def fill(server: Deployment, client: Client, folder: Path) -> list[str]:
    """Fill the database with `RUNS` copies of one finished run's rows, and return their ids."""
    client.wait(client.upload(record_tiny(folder / "pattern")).id)
    ids = [secrets.token_hex(8) for _ in range(RUNS)]
    with Store(server.settings) as store, store.database.write() as connection:
        run = connection.execute(select(runs)).one()._asdict()
        finished = connection.execute(select(jobs)).all()
        connection.execute(insert(runs), [run | {"id": each} for each in ids])
        rows = [
            finished[index % len(finished)]._asdict() | {"id": secrets.token_hex(8), "run_id": each, "key": str(index)}
            for each in ids
            for index in range(JOBS_PER_RUN)
        ]
        connection.execute(insert(jobs), rows)
        connection.execute(text("ANALYZE"))
    return ids


def record_noise(path: Path, megabytes: int) -> Path:
    """Record a run of about this size. Its images are random, so that it shares no blob with any other run."""
    count = megabytes * 10**6 // (4 * 3 * 224 * 224)
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    data = torch.rand(count, 3, 224, 224), torch.arange(count) % 2
    Recorder(path, scenario="task").end_task(model, test=data, train=None)
    return path


def start_upload(server: Deployment, token: str, folders: list[Path]) -> subprocess.Popen[bytes]:
    """Start a process that uploads the folders one after another."""
    login = {"KDRIFT_URL": server.url, "KDRIFT_TOKEN": token}
    return subprocess.Popen([sys.executable, "-c", _UPLOAD, *folders], env=os.environ | login)


def poll(server: Deployment, token: str, run_id: str, interval: float, done: threading.Event) -> list[float]:
    """Ask for a run's state until `done` is set, and return each answer's milliseconds. Any error is raised."""
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    times = []
    done.wait(random.uniform(0, interval))
    while not done.is_set():
        start = time.perf_counter()
        connection.request("GET", f"/api/v1/runs/{run_id}", headers={"Authorization": f"Bearer {token}"})
        answer = connection.getresponse()
        assert (answer.status, json.load(answer)["id"]) == (200, run_id)
        times.append(1000 * (time.perf_counter() - start))
        done.wait(interval)
    return times


def crowd(server: Deployment, client: Client, folder: Path, interval: float) -> None:
    """Time the polls of many clients while the worker is busy: first with no uploads, and then during several."""
    ids = fill(server, client, folder)
    tokens = [client.create_token(client.set_user(f"user{n}", "member").name, "load") for n in range(USERS)]
    batches = [[record_noise(folder / f"up{n}-{k}", 30) for k in range(UPLOADS_EACH)] for n in range(UPLOADERS)]
    train("sgd", "split-mnist-5k", folder / "digits")
    busy = client.upload(folder / "digits").id
    for seed in range(1, 100):
        client.request(busy, "model_drift", "T1", seed=seed)
    watched = [busy if n % 2 else random.choice(ids) for n in range(POLLERS)]

    def upload_all() -> None:
        uploads = [start_upload(server, tokens[n], batch) for n, batch in enumerate(batches)]
        assert [upload.wait() for upload in uploads] == [0] * UPLOADERS

    for title, meanwhile in (("no uploads", lambda: time.sleep(15)), (f"{UPLOADERS} uploading", upload_all)):
        done = threading.Event()
        start = time.perf_counter()
        with ThreadPoolExecutor(POLLERS) as pool:
            pollers = [
                pool.submit(poll, server, tokens[n % USERS], run, interval, done) for n, run in enumerate(watched)
            ]
            try:
                meanwhile()
            finally:
                done.set()
            times = np.concatenate([poller.result() for poller in pollers])
        assert client.run(busy).jobs.active, "the worker ran out of work"
        median, high = np.percentile(times, [50, 95])
        print(
            f"{client.run_page(0, 1).total} runs, {client.queue().jobs.total} jobs, {title}: {len(times)} polls in "
            f"{time.perf_counter() - start:.0f} s, no errors; median {median:.0f} ms, 95th percentile {high:.0f} ms"
        )


def large_upload(server: Deployment, client: Client, folder: Path) -> None:
    """Kill an upload half-way and repeat it. Print how much is left to send, and how far the API's memory grows."""
    run = RunFolder(record_noise(folder / "large", 2050))
    blobs = run.read_manifest().blobs()
    api = psutil.Process(server.api.pid if server.api else 0)
    idle = api.memory_info().rss
    memory = []
    bytes_to_send = []
    with Store(server.settings) as store, ThreadPoolExecutor(1) as pool:
        first = start_upload(server, server.token, [run.path])
        while store.storage.blobs.size(blobs[len(blobs) // 2]) is None:
            memory.append(api.memory_info().rss)
            time.sleep(0.02)
        first.kill()
        first.wait()
        second = pool.submit(client.upload, run.path, lambda _, total: bytes_to_send.append(total))
        while not second.done():
            memory.append(api.memory_info().rss)
            time.sleep(0.02)
    assert client.manifest(second.result().id) == run.read_manifest()
    total_bytes = sum(run.size(blob) or 0 for blob in blobs)
    print(
        f"A run of {total_bytes / 1e9:.2f} GB: after the cut {bytes_to_send[0] / 1e9:.2f} GB were left to send; "
        f"the API grew by at most {(max(memory) - idle) / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    parser.add_argument("--interval", type=float, default=POLL_SECONDS, help="seconds between one client's polls")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with deployment("team", folder / "crowd") as server, server.client() as client:
            crowd(server, client, folder, options.interval)
        with deployment("team", folder / "upload", worker=False) as server, server.client() as client:
            large_upload(server, client, folder)


if __name__ == "__main__":
    main()
