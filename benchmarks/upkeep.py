"""Times garbage collection, backup and restore on a server with many small runs."""

import argparse
import hashlib
import os
import tempfile
from pathlib import Path

from sqlalchemy import delete, insert, select

from benchmarks.support.harness import timed
from kdrift_store.db.tables import jobs, results, runs
from kdrift_store.runs.pins import pin
from kdrift_store.store import Store
from kdrift_store.upkeep.backup import backup, restore
from kdrift_store.upkeep.garbage import collect
from tests.store.driver import finish_all, register
from tests.store.released import RUN
from tests.support.deployment import PROFILES, fresh_settings


def fill(store: Store, count: int, results_per_run: int) -> None:
    """Store `count` copies of one run. Each copy has its own manifest, and `results_per_run` results of 4 KiB."""
    register(store, RUN)
    finish_all(store)
    manifest = RUN.read_manifest()
    with store.database.read() as connection:
        run, job = (connection.execute(select(table).limit(1)).one()._asdict() for table in (runs, jobs))
    for number in range(1, count):
        run_id = f"{number:016x}"
        keys = [os.urandom(32).hex() for _ in range(results_per_run)]
        data = manifest.model_copy(update={"id": run_id}).model_dump_json(exclude_defaults=True).encode()
        revision = hashlib.sha256(data).hexdigest()
        store.storage.manifests.put(revision, data)
        for key in keys:
            store.storage.results.put(key, os.urandom(4096))
        with store.database.write() as connection:
            connection.execute(insert(runs).values(run | {"id": run_id, "revision": revision}))
            connection.execute(insert(jobs), [job | {"id": key[:16], "run_id": run_id, "key": key} for key in keys])
            connection.execute(insert(results), [{"key": key, "created_at": 0} for key in keys])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.upkeep", description=__doc__)
    parser.add_argument("--profile", choices=PROFILES, default="team")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--results", type=int, default=10, help="how many results each run has")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Store(fresh_settings(options.profile, Path(scratch, "full"))) as store,
        Store(fresh_settings(options.profile, Path(scratch, "empty"))) as empty,
    ):
        fill(store, options.runs, options.results)

        def delete_and_collect() -> None:
            with store.database.write() as connection:
                connection.execute(delete(runs).where(runs.c.id <= f"{options.runs // 10:016x}"))
            assert collect(store, grace_seconds=0).objects["results"] == options.runs // 10 * options.results

        steps = {
            "pinning 1,000 blobs": lambda: pin(store, [f"{number:064x}" for number in range(1000)]),
            "a collection that finds nothing": lambda: collect(store, grace_seconds=0),
            "the first backup": lambda: backup(store, Path(scratch, "backup")),
            "the next, with nothing new": lambda: backup(store, Path(scratch, "backup")),
            "a restore": lambda: restore(empty, Path(scratch, "backup")),
            "deleting a tenth of the runs, and collecting": delete_and_collect,
        }
        print("| step | seconds |\n|---|---|")
        for name, step in steps.items():
            print(f"| {name} | {timed(step):.2f} |", flush=True)
        print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
