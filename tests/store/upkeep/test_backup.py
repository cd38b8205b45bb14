"""Backups are whole or absent, and restore into either profile."""

import hashlib
import shutil
import stat
from datetime import datetime, timezone

import pytest
from sqlalchemy import select

from kdrift_core.errors import UsageError
from kdrift_core.protocol.schemas import Identity, RunChange
from kdrift_store.accounts.tokens import authenticate, create_token, install_admin_token
from kdrift_store.accounts.users import set_user
from kdrift_store.blobs.storage import open_storage
from kdrift_store.db.tables import metadata
from kdrift_store.errors import ConflictError
from kdrift_store.queue import leases
from kdrift_store.runs.editing import delete_run, edit_run
from kdrift_store.runs.listing import get_run, list_runs
from kdrift_store.settings import Settings
from kdrift_store.store import Store
from kdrift_store.upkeep import table_copies
from kdrift_store.upkeep.archive import Archive, BackupIndex, DamagedError
from kdrift_store.upkeep.backup import backup, restore
from kdrift_store.upkeep.garbage import collect
from tests.store.driver import ADMIN, finish, finish_all, register
from tests.store.released import assert_upgraded, fill_as_released
from tests.store.upkeep.test_garbage import assert_whole, let_pins_lapse
from tests.support.deployment import fresh_settings


class CutError(Exception):
    pass


def cut_halfway(done, total):
    if done > total // 2:
        raise CutError


def contents(store):
    with store.database.read() as connection:
        names = set(metadata.tables) - {"pins", "server", "sessions", "stamps", "workers"}
        rows = {name: sorted(connection.execute(select(metadata.tables[name])).all(), key=repr) for name in names}
    return rows, {
        blob_store.kind: {e.sha256: blob_store.get(e.sha256) for e in blob_store.entries()}
        for blob_store in store.storage
    }


@pytest.fixture
def source(tmp_path, folders):
    with Store(Settings.embedded(tmp_path / "source")) as store:
        register(store, folders[0])
        finish_all(store)
        yield store


@pytest.fixture
def empty(tmp_path):
    with Store(Settings.embedded(tmp_path / "empty")) as store:
        yield store


def test_everything_goes_from_embedded_to_team_and_back(source, empty, folders, tmp_path):
    ada = set_user(source, "ada", "member")
    token, unfinished = create_token(source, "ada", "laptop"), register(source, folders[1], ada)
    edit_run(source, unfinished, RunChange(project="Größe", tags=["a", "=b"], notes="two\nlines"), ada)
    finish(source, leases.claim(source))
    with Store(fresh_settings("team", tmp_path)) as team:
        backup(source, tmp_path / "there")
        restore(team, tmp_path / "there")
        backup(team, tmp_path / "back")
        restore(empty, tmp_path / "back")
        assert contents(source) == contents(team) == contents(empty)
        for store in (team, empty):
            assert authenticate(store, token) == Identity(name="ada", role="member")
            assert finish_all(store)
            assert get_run(store, unfinished).jobs.queued == 0
    made = [tmp_path / "there", *(tmp_path / "there").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o600, 0o700}


def test_a_backup_is_of_one_moment_while_runs_come_and_go(store, empty, folders, tmp_path, monkeypatch):
    run_id = register(store, folders[0])
    finish_all(store)
    before, copy_rows = contents(store), table_copies._copy_rows

    def copy_and_meddle(table, *connections):
        copy_rows(table, *connections)
        if table.name == "runs":
            delete_run(store, run_id, ADMIN)
            register(store, folders[1])
            let_pins_lapse(store)

    def collect_once(done, _):
        if done == 1:
            assert collect(store, grace_seconds=0).paused

    with monkeypatch.context() as patch:
        patch.setattr(table_copies, "_copy_rows", copy_and_meddle)
        backup(store, tmp_path / "backup", collect_once)
    assert collect(store, grace_seconds=0).objects["blobs"] > 0
    restore(empty, tmp_path / "backup")
    assert contents(empty) == before


def test_a_cut_off_backup_is_none_and_the_next_copies_only_the_rest(source, empty, folders, tmp_path):
    folder = tmp_path / "backup"
    with pytest.raises(CutError):
        backup(source, folder, cut_halfway)
    with pytest.raises(UsageError, match="no whole backup"):
        restore(empty, folder)
    copied = {path: path.stat().st_ino for path in folder.glob("*/??/*")}
    first, before = backup(source, folder), contents(source)
    assert copied
    assert {path: path.stat().st_ino for path in copied} == copied

    register(source, folders[1])
    with pytest.raises(CutError):
        backup(source, folder, cut_halfway)
    assert restore(empty, folder) == first
    assert contents(empty) == before


def test_an_earlier_backup_survives_that_of_an_emptied_server(source, empty, tmp_path):
    first = backup(source, tmp_path / "backup")
    backup(empty, tmp_path / "backup")
    assert restore(empty, tmp_path / "backup").runs == 0
    with pytest.raises(UsageError, match=first.name):
        restore(empty, tmp_path / "backup", "yesterday")
    restore(empty, tmp_path / "backup", first.name)
    assert contents(empty) == contents(source)


def test_a_cut_off_restore_shows_no_run_and_can_be_repeated(source, store, tmp_path, folders):
    running = register(source, folders[1])
    leases.claim(source)
    install_admin_token(source, "of the old server")
    install_admin_token(store, "of the new server")
    backup(source, tmp_path / "backup")
    with pytest.raises(CutError):
        restore(store, tmp_path / "backup", progress=cut_halfway)
    assert list_runs(store, 0, 10).total == 0
    restore(store, tmp_path / "backup")
    assert_whole(store, running)
    assert get_run(store, running).jobs.running == 0
    assert (authenticate(store, "of the new server"), authenticate(store, "of the old server")) == (ADMIN, None)
    with pytest.raises(ConflictError, match="holds 2 run"):
        restore(store, tmp_path / "backup")


def test_a_namesake_on_the_new_server_gains_no_token(source, store, tmp_path, caplog):
    old = {name: create_token(source, set_user(source, name, "viewer").name, "laptop") for name in ("ada", "bob")}
    admin = set_user(store, "ada", "admin")
    own = create_token(store, "ada", "desk")
    backup(source, tmp_path / "backup")
    restore(store, tmp_path / "backup")
    assert (authenticate(store, old["ada"]), authenticate(store, own)) == (None, admin)
    assert authenticate(store, old["bob"]) == Identity(name="bob", role="viewer")
    assert "instead of the backup's: ada." in caplog.text


def test_a_run_that_arrives_during_a_restore_stops_it(source, empty, folders, tmp_path):
    backup(source, tmp_path / "backup")
    with pytest.raises(ConflictError, match="holds 1 run"):
        restore(empty, tmp_path / "backup", progress=lambda done, _: done == 1 and register(empty, folders[1]))
    assert list_runs(empty, 0, 10).total == 1


@pytest.mark.parametrize("kind", ["blobs", "manifests", "results", "database"])
def test_a_damaged_backup_is_refused_and_the_next_mends_it(source, empty, tmp_path, kind):
    index = backup(source, folder := tmp_path / "backup")
    name = index.database if kind == "database" else next(iter(index.objects[kind]))
    (path,) = folder.glob(f"*/??/{name}")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(DamagedError, match=name):
        restore(empty, folder)
    assert list_runs(empty, 0, 10).total == 0
    backup(source, folder)
    restore(empty, folder)
    assert contents(empty) == contents(source)


def test_a_corrupt_blob_on_the_server_names_its_run(source, folders, tmp_path):
    manifest = folders[0].read_manifest()
    source.storage.blobs.put(manifest.blobs()[0], b"rot")
    with pytest.raises(ConflictError, match=f"run {manifest.id} is damaged"):
        backup(source, tmp_path / "backup")
    assert Archive(tmp_path / "backup").names() == []


def test_a_folder_in_other_use_is_refused(source, tmp_path):
    with pytest.raises(UsageError, match="not a backup"):
        backup(source, tmp_path / "source")
    with Archive(tmp_path / "backup").writing(), pytest.raises(UsageError, match="Another backup"):
        backup(source, tmp_path / "backup")


def test_a_backup_with_older_tables_is_migrated(store, tmp_path):
    old = Settings.embedded(tmp_path / "old")
    before = fill_as_released(old, tmp_path / "scratch")
    archive = Archive(shutil.copytree(old.blob_dir, tmp_path / "backup"))
    objects = {
        blob_store.kind: {e.sha256: archive.digest(blob_store.kind, e.sha256) for e in blob_store.entries()}
        for blob_store in open_storage(old)
    }
    data = (tmp_path / "old" / "kdrift.db").read_bytes()
    database = archive.add("blobs", hashlib.sha256(data).hexdigest(), [data], None)
    now = datetime.now(timezone.utc)
    archive.complete(BackupIndex(format=1, created_at=now, revision="001", runs=1, database=database, objects=objects))
    restore(store, archive.folder)
    assert_upgraded(store, before)
