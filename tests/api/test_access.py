"""Who may do what, on both profiles. No worker runs, so jobs stay queued."""

import itertools
import re
from contextlib import ExitStack

import httpx
import pytest
from fastapi import APIRouter, Depends
from fastapi.testclient import TestClient
from pydantic import SecretStr

from kdrift_api.access import RULE, authorize
from kdrift_api.app import create_app
from kdrift_api.guard import OPEN_PATHS, RATE_SECONDS
from kdrift_core.client import Client
from kdrift_core.errors import ServerError
from kdrift_core.protocol.sessions import cookie_name
from kdrift_store.settings import Settings
from tests.support.deployment import PROFILES, deployment

ROLES = ["viewer", "member", "admin"]
_NUMBERS = itertools.count()


@pytest.fixture(scope="module", params=PROFILES)
def server(request, tmp_path_factory):
    with deployment(request.param, tmp_path_factory.mktemp("team"), worker=False) as server:
        yield server


@pytest.fixture
def join(server, client):
    """Makes a user, and returns their client."""
    with ExitStack() as stack:

        def join(role):
            name = client.set_user(f"{role}{next(_NUMBERS)}", role).name
            token = client.create_token(name, "first")
            user = stack.enter_context(Client(server.url, token))
            user.name, user.token = name, token
            return user

        yield join


def refused(status, call, *arguments, **keywords):
    with pytest.raises(ServerError) as caught:
        call(*arguments, **keywords)
    assert caught.value.status == status
    return str(caught.value)


def test_every_route_has_a_rule_and_keeps_lower_roles_out(server, http, join):
    paths = http.get("openapi.json").json()["paths"]
    tokens = {role: join(role).token for role in ROLES}
    routes = [(verb, path, each.get(RULE)) for path in paths.keys() - OPEN_PATHS for verb, each in paths[path].items()]
    assert len(routes) >= 25
    for verb, path, rule in routes:
        assert rule in ROLES, f"{verb} {path} has no access rule"
        address = server.url + re.sub(r"{\w+}", "0" * 16, path)
        for role, token in tokens.items():
            answer = http.request(verb, address, headers={"Authorization": f"Bearer {token}"})
            lacks_role = answer.status_code == 403 and "needs the role" in answer.text
            assert lacks_role == (ROLES.index(role) < ROLES.index(rule)), (verb, path, role)
    open_to_viewers = {(verb, path.removeprefix("/api/v1/")) for verb, path, rule in routes if rule == "viewer"}
    assert {route for route in open_to_viewers if route[0] != "get"} == {
        ("post", "runs/{run_id}/jobs"),
        ("post", "users/{name}/tokens"),
        ("delete", "users/{name}/tokens/{token}"),
        ("post", "session"),
        ("delete", "session"),
    }


def test_a_route_without_a_rule_is_refused_even_to_an_admin(tmp_path):
    app, router = (
        create_app(Settings.embedded(tmp_path).model_copy(update={"admin_token": SecretStr("a")})),
        APIRouter(),
    )
    router.get("/new")(lambda: "secret")
    app.include_router(router, dependencies=[Depends(authorize)])
    with TestClient(app, "http://localhost", headers={"Authorization": "Bearer a"}) as http:
        assert "no access rule" in http.get("/new").text


def test_only_the_owner_or_an_admin_changes_a_run(client, join, new_run):
    owner, other, viewer, folder = join("member"), join("member"), join("viewer"), new_run(tasks=3)
    whole = folder.read_manifest()
    folder.write_manifest(whole.model_copy(update={"tasks": whole.tasks[:2], "stages": whole.stages[:2]}))
    refused(403, viewer.upload, folder.path)
    run = owner.upload(folder.path)
    assert other.upload(folder.path) == viewer.run(run.id) == run
    assert run.owner == owner.name
    folder.write_manifest(whole)
    job = viewer.jobs(run.id)[0]
    for user in (other, viewer):
        refused(403, user.upload, folder.path)
        refused(403, user.edit, run.id, notes="mine")
        refused(403, user.cancel, job.id)
        refused(403, user.retry, job.id)
        refused(403, user.delete, run.id)
    assert owner.name in refused(403, other.delete, run.id)
    assert client.run(run.id) == run
    assert owner.upload(folder.path).stages == 3
    assert owner.cancel(job.id).state == "cancelled"
    assert client.retry(job.id).state == "queued"
    assert "no user" in refused(404, owner.edit, run.id, owner="nobody")
    assert owner.edit(run.id, owner=other.name).owner == other.name
    refused(403, owner.delete, run.id)
    client.set_user(other.name, "viewer")
    refused(403, other.delete, run.id)
    client.delete(run.id)


def test_members_start_jobs_on_any_run_and_stop_their_own(client, join, new_run):
    member, viewer, run = join("member"), join("viewer"), client.upload(new_run().path)
    planned = viewer.request(run.id, "information", "T1")
    assert "viewer starts no jobs" in refused(403, viewer.request, run.id, "information", "T1", seed=5)
    assert client.run(run.id).jobs == run.jobs
    added = member.request(run.id, "information", "T1", seed=5)
    assert (planned.requested_by, added.requested_by) == (None, member.name)
    refused(403, member.cancel, member.request(run.id, "information", "T1").id)
    assert member.cancel(added.id).state == "cancelled"
    assert member.retry(added.id).state == "queued"
    assert "T1, T2" in refused(422, viewer.jobs, run.id, task="T9")
    assert "no analysis" in refused(422, viewer.jobs, run.id, analysis="magic")


def test_runs_are_found_by_their_labels(client, join, new_run):
    owner = join("member")
    first, second = (owner.upload(new_run().path).id for _ in range(2))
    edited = owner.edit(first, project=" Straße ", tags=["ü", "u\u0308", "100%"], notes="Ein Ärger\nmit 学習率")
    assert (edited.project, edited.tags) == ("Straße", ["100%", "ü"])
    owner.edit(second, tags=["100x"])
    assert owner.edit(first, notes="Ärger, 学習率").tags == edited.tags

    def found(**filters):
        return [run.id for run in client.runs(owner=owner.name, **filters)]

    assert found() == found(search=owner.name) == found(search="100") == [second, first]
    for words in ("STRASSE", "ärger 学習", "a\u0308rger", "100%", first):
        assert found(search=words) == [first]
    assert found(project="Straße") == found(tag="ü") == [first]
    assert found(search="ärger 100x") == found(search="10_") == found(tag="100") == found(search="mit") == []
    assert client.run_page(1, 1, owner=owner.name).total == 2
    assert "tags" in refused(422, owner.edit, first, tags=[" "])
    assert "notes" in refused(422, owner.edit, first, notes="\0")


def test_a_removed_user_leaves_runs_that_a_namesake_does_not_inherit(server, client, join, new_run):
    owner = join("member")
    run = owner.upload(new_run().path)
    client.remove_user(owner.name)
    refused(401, owner.me)
    assert client.run(run.id).owner is None
    client.set_user(owner.name, "member")
    with Client(server.url, client.create_token(owner.name, "first")) as namesake:
        assert "no owner" in refused(403, namesake.delete, run.id)
    refused(409, client.remove_user, "admin")
    refused(409, client.set_user, "admin", "member")


def test_users_manage_their_own_tokens_alone(server, client, join):
    viewer, member = join("viewer"), join("member")
    with Client(server.url, viewer.create_token(viewer.name, "laptop")) as laptop:
        assert dict(laptop.me()) == {"name": viewer.name, "role": "viewer"}
        assert [token.name for token in client.tokens(viewer.name)] == ["first", "laptop"]
        refused(403, member.tokens, viewer.name)
        refused(403, member.create_token, "admin", "mine")
        refused(403, member.revoke_token, viewer.name, "laptop")
        viewer.revoke_token(viewer.name, "laptop")
        assert "revoked" in refused(401, laptop.me)


def test_the_api_takes_a_session_cookie_from_its_own_origin_only(server, join):
    member = join("member")
    secret, address = member.open_session(), f"{server.url}/api/v1/me"
    cookie = {"Cookie": f'other={{"a b"; {cookie_name(server.url)}={secret}'}
    assert httpx.get(address, headers=cookie).json()["name"] == member.name
    assert httpx.get(address, headers=cookie | {"Origin": "http://other.example"}).status_code == 403
    with Client(server.url, secret) as browser:
        refused(409, browser.open_session)
        browser.close_session()
    assert httpx.get(address, headers=cookie).status_code == 401
    assert member.me().name == member.name


def test_a_flood_is_refused_for_its_user_alone_and_the_client_waits_it_out(tmp_path):
    with deployment("embedded", tmp_path, worker=False, requests_per_second=1) as server, server.client() as admin:
        token = admin.create_token(admin.set_user("eager", "viewer").name, "first")
        with httpx.Client(base_url=f"{server.url}/api/v1") as http:
            for headers, usual in (({}, 401), ({"Authorization": f"Bearer {token}"}, 200)):
                answers = [http.get("me", headers=headers) for _ in range(RATE_SECONDS + 1)]
                assert [answer.status_code for answer in answers] == [usual] * RATE_SECONDS + [429]
            assert 1 <= int(answers[-1].headers["retry-after"]) <= RATE_SECONDS
            assert http.get("me", headers={"Authorization": f"Bearer {server.token}"}).status_code == 200
        with Client(server.url, token) as eager:
            assert eager.me().name == "eager"
