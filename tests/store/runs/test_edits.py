"""An upload brings the name and the config that its manifest has now."""

import pytest

from kdrift_core.protocol.schemas import Identity, RunChange, RunFilter
from kdrift_store.errors import ConflictError, ForbiddenError
from kdrift_store.queue import leases
from kdrift_store.runs.editing import edit_run
from kdrift_store.runs.listing import get_run, list_runs, run_revision
from tests.store.driver import ADMIN, finish, jobs_of, register


def test_an_edit_takes_effect_and_labels_and_jobs_stay(store, folders):
    run_id = register(store, folders[0], name="draft", config={"augment": 1})
    finish(store, leases.claim(store))
    edit_run(store, run_id, RunChange(project="p", tags=["t"], notes="n"), ADMIN)
    before = jobs_of(store, run_id)

    register(store, folders[0], name="final", config={"augment": 1})
    assert [list_runs(store, 0, 9, RunFilter(search=word)).total for word in ("draft", "final")] == [0, 1]
    register(store, folders[0], name="final", config={"augment": True})
    run, manifest = get_run(store, run_id), store.planner(run_revision(store, run_id)).manifest
    assert run.name == manifest.name == "final"
    assert run.config["augment"] is manifest.config["augment"] is True
    assert (run.project, run.tags, run.notes, run.owner) == ("p", ["t"], "n", "admin")
    assert jobs_of(store, run_id) == before


def test_an_edit_by_someone_else_or_of_an_earlier_state_is_refused(store, folders):
    run_id, whole = register(store, folders[0]), folders[0].read_manifest()
    other = Identity(name="bob", role="member")
    assert register(store, folders[0], other) == run_id
    with pytest.raises(ForbiddenError, match="name or config"):
        register(store, folders[0], other, name="mine")
    with pytest.raises(ConflictError, match="kdrift download"):
        register(store, folders[0], name="early", tasks=whole.tasks[:2], stages=whole.stages[:2])
    run = get_run(store, run_id)
    assert (run.name, run.stages) == (whole.name, 3)
