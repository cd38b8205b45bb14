"""A whole run through real Postgres, Redis and MinIO, from upload to last result. It needs the service packages."""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from benchmarks.harness import CPU
from benchmarks.landscape import GRID
from benchmarks.literal_run import Work, literal_seconds
from benchmarks.scaling import PAPER
from benchmarks.subjects import recorded_subject
from kdrift_core.client import Client
from kdrift_core.protocol.schemas import RunInfo
from tests.support.deployment import Deployment, deployment


def through(server: Deployment, client: Client, run: Path) -> tuple[RunInfo, float, float]:
    """Upload a run and wait for its jobs. Returns it, the seconds, and the worker's peak resident bytes."""
    assert server.worker is not None
    worker, peak, start = psutil.Process(server.worker.pid), 0, time.perf_counter()

    def sample(_: RunInfo) -> None:
        nonlocal peak
        peak = max(peak, sum(process.memory_info().rss for process in [worker, *worker.children()]))

    info = client.wait(client.upload(run).id, sample)
    if info.jobs.succeeded != info.jobs.total:
        raise AssertionError(next(job.error for job in client.jobs(info.id) if job.error))
    return info, time.perf_counter() - start, peak


def report(client: Client, info: RunInfo, seconds: float, peak: float) -> None:
    """Print the time of each analysis."""
    by_analysis = defaultdict(list)
    for job in client.jobs(info.id):
        by_analysis[job.analysis].append(job.seconds or 0)
    print("| analysis | jobs | seconds | longest job |\n|---|---|---|---|")
    for analysis, times in by_analysis.items():
        print(f"| `{analysis}` | {len(times)} | {sum(times):.1f} | {max(times):.1f} |")
    print(f"\n{info.name}: {seconds:.1f} s from upload to last result; the worker peaked at {peak / 2**30:.2f} GiB.")


def compare_with_literal(client: Client, info: RunInfo, run: Path, seconds: float) -> None:
    """Count the work in the results of a ResNet-18 run of `kdrift train`, and time the literal versions on it."""
    jobs, counts = client.jobs(info.id), Counter[str]()
    for job in (job for job in jobs if job.analysis in PAPER):
        result = client.result(info.id, job.analysis, job.task, job.stage)
        match job.analysis:
            case "predictions":
                counts["predictions"] += len(result["label"])
            case "saliency":
                counts["profiles"] += len({*result["sample"], *result["statistics_sample"]})
            case "attribution":
                counts["maps"] += len(result["sample"])
            case "filter_information":
                counts["information_batches"] += len(result["batches"])
            case "model_drift":
                samples = len(result["train_sample"]) + len(result["test_sample"])
                counts["landscape_samples"] += GRID ** result["dimensions"] * samples
    ours = seconds - sum(job.seconds or 0 for job in jobs if job.analysis in ("recovery", "blame"))
    theirs = literal_seconds(recorded_subject(run, CPU), Work(**counts))
    print(f"The six views: {ours:.0f} s; the literal versions: {theirs:.0f} s (scaled), {theirs / ours:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pipeline", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="run folders")
    parser.add_argument(
        "--literal", action="store_true", help="for ResNet-18 runs of `kdrift train`: also the baseline"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, deployment("team", folder) as server, server.client() as client:
        for run in options.runs:
            info, seconds, peak = through(server, client, run)
            report(client, info, seconds, peak)
            if options.literal:
                compare_with_literal(client, info, run, seconds)


if __name__ == "__main__":
    main()
