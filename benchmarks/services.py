"""Measures the server's overheads, such as queueing and uploads, on real Postgres, Redis and MinIO."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import psutil
from minio import Minio

from benchmarks.load import record_noise
from benchmarks.pipeline import upload_and_wait
from benchmarks.support.harness import timed
from kdrift_core import Recorder
from kdrift_core.client import Client
from kdrift_core.results.drift import FILTER_INFORMATION
from kdrift_core.run.folder import RunFolder
from kdrift_train.training import train
from tests.support.deployment import Deployment, deployment
from tests.support.runs import TinyNet, record_tiny, task_data


def job_overhead(server: Deployment, client: Client, folder: Path) -> None:
    """Print the time from a request to its job's success, minus the computation. The worker is idle before each."""
    run, _, _ = upload_and_wait(server, client, record_tiny(folder / "tiny"))
    spent = []
    for seed in range(1, 41):
        time.sleep(0.1)
        start = time.perf_counter()
        job = client.request(run.id, FILTER_INFORMATION, "T1", "M1", seed=seed)
        job = client.job(job.id)
        while job.state != "succeeded":
            time.sleep(0.005)
            job = client.job(job.id)
        spent.append(1000 * (time.perf_counter() - start - (job.seconds or 0)))
    print(f"A warm job's overhead: median {statistics.median(spent):.0f} ms, at most {max(spent):.0f} ms")


def reuse(server: Deployment, client: Client, folder: Path) -> None:
    """Print which jobs are computed anew when the same content is uploaded as another run, and after one more stage."""
    info, seconds, _ = upload_and_wait(server, client, record_tiny(folder / "again"))
    computed = sum(job.seconds is not None for job in client.jobs(info.id))
    print(f"A repeated upload: {computed} of {info.jobs.total} jobs compute, in {seconds:.2f} s")
    recorder = Recorder(folder / "again", scenario="task", resume=True)
    recorder.end_task(TinyNet(), test=task_data(3, 60), train=None, task=3)
    info, _, _ = upload_and_wait(server, client, folder / "again")
    stages = {job.stage or "no stage" for job in client.jobs(info.id) if job.seconds is not None}
    print(f"After appending M4, the jobs that compute are those of: {', '.join(sorted(stages))}")


def upload(server: Deployment, client: Client, folder: Path) -> None:
    """Print the speed of an upload, beside that of a bare MinIO client that stores the same files."""
    settings = server.settings
    api = psutil.Process(server.api.pid if server.api else 0)
    bare = Minio(
        endpoint=str(settings.s3_url).removeprefix("http://"),
        access_key="kdrift",
        secret_key=settings.s3_secret_key.get_secret_value(),
        secure=False,
    )
    bare.make_bucket(bucket_name="bare")
    bare.put_object(bucket_name="bare", object_name="warm", data=io.BytesIO(b"."), length=1)

    def put_directly(paths: list[Path]) -> None:
        for path in paths:
            bare.fput_object(bucket_name="bare", object_name=path.name, file_path=str(path))

    def compare(megabytes: int) -> None:
        run = RunFolder(record_noise(folder / f"large{megabytes}", megabytes))
        paths = [run.blob_path(blob) for blob in run.read_manifest().blobs()]
        memory = [api.memory_info().rss]
        ours = timed(lambda: client.upload(run.path, lambda *_: memory.append(api.memory_info().rss)))
        theirs = timed(lambda: put_directly(paths))
        total = sum(path.stat().st_size for path in paths) / 2**20
        print(
            f"An upload of {total:.0f} MiB: {total / ours:.0f} MiB/s, against {total / theirs:.0f} for a bare MinIO "
            f"client; the API grew by {(max(memory) - memory[0]) / 2**20:.0f} MiB"
        )

    compare(megabytes=120)
    compare(megabytes=1200)


def workers(folder: Path) -> None:
    """Time the same four runs with one worker and with two. Each worker has one thread, and is warmed up first."""
    runs = [folder / f"digits{seed}" for seed in range(4)]
    for seed, run in enumerate(runs):
        train("sgd", "split-mnist-5k", run, seed=seed)
    os.environ["OMP_NUM_THREADS"] = "1"
    seconds = []
    for count in (1, 2):
        with deployment("team", folder / f"workers{count}") as server, server.client() as client:
            for _ in range(count - 1):
                server.start_worker()
            for seed in range(3):
                upload_and_wait(server, client, record_tiny(folder / f"warm{count}{seed}", seed=seed))
            seconds.append(timed(lambda: [client.wait(run.id) for run in [client.upload(path) for path in runs]]))
    one, two = seconds
    print(f"One worker {one:.1f} s, two workers {two:.1f} s: {one / two:.2f} times")


def main() -> None:
    warnings.simplefilter("ignore")
    command = [Path(sys.executable).with_name("kdrift"), "--help"]
    times = [timed(lambda: subprocess.run(command, capture_output=True, check=True)) for _ in range(9)]
    print(f"kdrift --help: {statistics.median(times):.2f} s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with deployment("team", folder / "jobs") as server, server.client() as client:
            job_overhead(server, client, folder)
            reuse(server, client, folder)
        with deployment("team", folder / "uploads", worker=False) as server, server.client() as client:
            upload(server, client, folder)
        workers(folder)


if __name__ == "__main__":
    main()
