"""A database never deletes from a blob store that is not its own."""

import shutil

import pytest
from sqlalchemy import delete

from kdrift_store.blobs.blob_store import MARK
from kdrift_store.blobs.ownership import mark_store
from kdrift_store.db.tables import runs
from kdrift_store.errors import UnavailableError
from kdrift_store.runs.editing import delete_run
from kdrift_store.runs.listing import list_runs
from kdrift_store.settings import Settings
from kdrift_store.store import Store
from kdrift_store.upkeep.garbage import collect
from tests.store.driver import ADMIN, register
from tests.store.upkeep.test_garbage import assert_whole, held, let_pins_lapse


def with_database(settings, path):
    return settings.model_copy(update={"database_url": f"sqlite:///{path}"})


def remove_mark(store):
    """Remove the mark, as in a blob store of an earlier release."""
    blob_store = store.storage.blobs
    if store.settings.blob_dir:
        (blob_store.root / MARK).unlink()
    else:
        blob_store._client.remove_object(bucket_name=store.settings.s3_bucket, object_name=MARK)


def test_a_new_or_another_database_is_refused_with_a_mark_and_without(store, folders, tmp_path):
    run_id = register(store, folders[0])
    with Store(Settings.embedded(tmp_path / "other")) as other:
        register(other, folders[1])

    def assert_refused():
        for path in (tmp_path / "new.db", tmp_path / "other" / "kdrift.db"):
            with pytest.raises(UnavailableError, match=r"belongs to another database.*kdrift admin adopt"):
                Store(with_database(store.settings, path))

    assert_refused()
    remove_mark(store)
    assert_refused()
    assert not list(tmp_path.glob("new.db-*"))
    Store(store.settings).close()
    assert store.storage.blobs.read_mark()
    assert_whole(store, run_id)


def test_a_copy_of_the_database_that_lacks_an_upload_is_refused(folders, tmp_path):
    home = tmp_path / "home"
    with Store(Settings.embedded(home)) as store:
        register(store, folders[0])
        # Copy the running server's database without its -wal file, as someone might after the server was killed.
        shutil.copyfile(home / "kdrift.db", tmp_path / "copy.db")
        with Store(with_database(store.settings, tmp_path / "copy.db")) as copy:
            assert list_runs(copy, 0, 10).total == 1
            late = register(store, folders[1])
            with pytest.raises(UnavailableError, match="lacks its latest uploads"):
                collect(copy, grace_seconds=0, spare_pinned=False)
        with pytest.raises(UnavailableError, match="lacks its latest uploads"):
            Store(copy.settings)
        assert_whole(store, late)


def test_two_copies_of_a_home_cannot_swap_stores_once_they_differ(folders, tmp_path):
    Store(Settings.embedded(tmp_path / "a")).close()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for name, folder in zip("ab", folders, strict=True):
        with Store(Settings.embedded(tmp_path / name)) as store:
            register(store, folder)
    with pytest.raises(UnavailableError, match="lacks its latest uploads"):
        Store(with_database(store.settings, tmp_path / "a" / "kdrift.db"))


def test_an_unmarked_store_with_unknown_runs_is_served_but_collected_only_once_adopted(store, folders, caplog):
    kept, lost = (register(store, folder) for folder in folders)
    let_pins_lapse(store)
    collect(store)
    with store.database.write() as connection:
        connection.execute(delete(runs).where(runs.c.id == lost))
    remove_mark(store)
    everything = held(store)
    with Store(store.settings) as upgraded:
        assert "Nothing is collected" in caplog.text
        with pytest.raises(UnavailableError, match="kdrift admin adopt"):
            collect(upgraded, grace_seconds=0)
        assert held(store) == everything
        mark_store(upgraded.database, upgraded.storage)
        assert collect(upgraded, grace_seconds=0).objects["manifests"] == 1
    assert_whole(store, kept)


def test_a_run_deleted_just_before_the_upgrade_casts_no_doubt(folders, tmp_path):
    with Store(Settings.embedded(tmp_path)) as store:
        delete_run(store, register(store, folders[0]), ADMIN)
        remove_mark(store)
        assert collect(store, grace_seconds=0, spare_pinned=False).objects["manifests"] == 1
