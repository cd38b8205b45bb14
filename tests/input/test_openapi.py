"""Requests made from our OpenAPI document, right and wrong, never get a 500 or an answer that it does not describe."""

import json
import secrets
from collections import defaultdict

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from kdrift_core.protocol.schemas import API_PREFIX
from tests.input.made_up import made_up
from tests.input.mutations import mutated_json, places

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
# As JSON, since Python would not write them all.
AWKWARD = [r'"\u0000"', r'"a\ud800"', r'"\uffff"', r'"%_\\"', '""', '"%s"' % ("é" * 5000), "9" * 4000, "9" * 5000]
AWKWARD += ["NaN", "1e999", "[" * 300 + "]" * 300, "[" * 100_000, r'{"\u0000":1}', r'{"\ud800":1}']
AWKWARD_IN_URLS = ["%00", "a%00b", "%ED%A0%80", "%FF", "%0A", "%25_%5C", "9" * 5000, "%CD%84" * 64, "%CD%84" * 200]


def real_bodies(target):
    """For each route that takes JSON, a body that it accepts."""
    manifest = json.loads(target.folder.manifest_path.read_bytes())
    return {
        "POST /runs": manifest | {"id": secrets.token_hex(8)},
        "PATCH /runs/{run_id}": {"owner": "ada", "project": "p", "tags": ["t"], "notes": "n"},
        "POST /runs/{run_id}/jobs": {"analysis": "information", "task": "T1", "stage": None, "params": {"width": 3}},
        "POST /blobs/missing": {"blobs": target.real["sha256"][:1]},
        "PUT /users/{name}": {"role": "viewer"},
        "POST /users/{name}/tokens": {"name": secrets.token_hex(8)},
    }


def operations(target):
    schema = schemathesis.openapi.from_dict(target.http.get("/openapi.json").json())
    return {found.ok().label.replace(API_PREFIX, ""): found.ok() for found in schema.get_all_operations()}


@pytest.mark.parametrize("examples", [10, pytest.param(200, marks=pytest.mark.full)])
def test_schemathesis(target, examples):
    statuses, routes = defaultdict(set), operations(target)

    def fuzz(label, operation, mode):
        @settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
        @given(operation.as_strategy(generation_mode=mode), st.randoms(use_true_random=True))
        def check(case, random):
            for name in case.path_parameters or {}:
                if random.random() < 0.8:
                    case.path_parameters[name] = random.choice(target.real[name])
            call(label, case)

        check()

    def call(label, case):
        response = case.call(base_url=target.url, headers=target.headers, timeout=60, allow_redirects=False)
        case.validate_response(response, checks=CHECKS)
        statuses[label].add(response.status_code)
        if case.method.upper() == "DELETE" and response.status_code < 300:
            target.restore()

    for label, operation in routes.items():
        path = {parameter.name: target.real[parameter.name][0] for parameter in operation.path_parameters}
        body = real_bodies(target).get(label)
        if label == "PUT /blobs/{sha256}":
            content = {"body": target.folder.blob_path(path["sha256"]).read_bytes()}
            call(label, operation.Case(path_parameters=path, media_type="application/octet-stream", **content))
        else:
            call(label, operation.Case(path_parameters=path, **({"body": body} if body else {})))
        fuzz(label, operation, GenerationMode.POSITIVE)
        if any(True for _ in operation.iter_parameters()) or operation.body:
            fuzz(label, operation, GenerationMode.NEGATIVE)
        target.check_health()
    # Each route was seen at work, and not only refusing.
    assert [label for label in routes if min(statuses[label]) >= 300] == []


def answered(response):
    assert response.status_code < 500, (response.request.url, response.request.content[:500])
    assert response.is_success or response.json()["detail"]
    return response


def address(target, label, **changes):
    method, path = label.split()
    return method, path.format_map({name: values[0] for name, values in target.real.items()} | changes)


def test_awkward_values_in_every_field_of_a_body(target):
    """Postgres refuses NUL and lone surrogates, which Schemathesis seldom puts into a body that is otherwise right."""
    for label, example in real_bodies(target).items():
        # A manifest's tasks and stages are fuzzed with its reader. Of them, only names reach the database.
        for place in range(len(list(places(example)))):
            for text in AWKWARD:
                body = real_bodies(target)[label]
                part, key = list(places(body))[place]
                if label == "POST /runs" and key not in ("name", "config", "method", "task_head"):
                    break
                part[key] = "RAW"
                content = json.dumps(body).replace('"RAW"', text).encode()
                headers = {"Content-Type": "application/json"}
                answered(target.http.request(*address(target, label), content=content, headers=headers))
    assert answered(target.http.get("/runs", params={"limit": 1000})).is_success
    assert answered(target.http.get("/queue")).is_success
    target.check_health()


def test_awkward_values_in_every_parameter(target):
    for label, operation in operations(target).items():
        body = real_bodies(target).get(label)
        for text in AWKWARD_IN_URLS:
            for parameter in operation.path_parameters:
                answered(target.http.request(*address(target, label, **{parameter.name: text}), json=body))
            method, path = address(target, label)
            for name in [*(parameter.name for parameter in operation.query), text] if operation.query else ():
                answered(target.http.request(method, f"{path}?{name}={text}", json=body))
    target.check_health()


@pytest.mark.parametrize("examples", [30, pytest.param(1000, marks=pytest.mark.full)])
def test_a_changed_manifest_is_stored_or_refused(target, examples):
    statuses = set()

    @settings(max_examples=examples, suppress_health_check=[HealthCheck.too_slow], phases=[Phase.generate])
    @given(st.data())
    def check(data):
        content = mutated_json(data, json.dumps(real_bodies(target)["POST /runs"]))
        response = answered(target.http.post("/runs", content=content))
        statuses.add(response.status_code)
        if response.status_code == 201:
            assert target.client.manifest(response.json()["id"]).name == response.json()["name"]
            target.client.delete(response.json()["id"])

    check()
    assert statuses >= {201, 422}
    target.check_health()


def test_an_upload_over_a_server_s_limits_leaves_nothing(target, tmp_path):
    _, many = made_up(tmp_path, tasks=100, stages_a_task=20, scenario="task")
    many["id"] = secrets.token_hex(8)
    wordy = real_bodies(target)["POST /runs"] | {"config": {"text": "x" * 2**20}}
    for manifest, cause in ((many, "200,101 jobs, over the limit"), (wordy, "config is too large")):
        response = target.http.post("/runs", json=manifest)
        assert response.status_code == 422
        assert cause in response.json()["detail"]
        assert target.http.get(f"/runs/{manifest['id']}").status_code == 404
    target.check_health()
