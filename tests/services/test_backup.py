"""A backup moves a running server to the other profile, through the command line."""

import numpy as np

from kdrift_core import analyze, open_run
from tests.cli.command import User
from tests.support.deployment import deployment


def test_the_jobs_in_a_backup_of_a_running_embedded_server_finish_on_a_team_server(tmp_path, new_run):
    folder = new_run()
    with deployment("embedded", tmp_path / "old", worker=False) as old, old.client() as client:
        run = client.upload(folder.path)
        owner = User(tmp_path / "owner", old.settings.environment())
        made = owner.json("admin", "backup", tmp_path / "backup")
        assert "Would delete 0 blobs" in owner.run("admin", "collect", "--dry-run").stdout
    assert made["runs"] == 1
    with deployment("team", tmp_path / "new") as new, new.client() as client:
        owner = User(tmp_path / "owner", new.settings.environment())
        assert owner.json("admin", "restore", tmp_path / "backup") == made
        assert {job.state for job in client.jobs(client.wait(run.id).id)} == {"succeeded"}
        accuracy = client.result(run.id, "performance")["accuracy"]
    np.testing.assert_equal(accuracy, analyze(open_run(folder.path), "performance")["accuracy"])
