"""Access control and the sign-in page, over real HTTP."""

import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

from kdrift_dashboard.app import create_app
from tests.dashboard.lab import Person, bearer
from tests.support.browser import serve_dashboard
from tests.support.deployment import deployment
from tests.support.servers import free_port


@pytest.fixture
def http(dashboard_url):
    with httpx.Client(base_url=dashboard_url) as http:
        yield http


def test_the_cookie_holds_a_session_that_ends_with_signing_out_or_with_its_token(http, server):
    guest = Person(server, "guest", "viewer")
    for end in (lambda: http.post("/logout"), lambda: guest.revoke_token("guest", "laptop")):
        answer = http.post("/login", data={"token": guest.token})
        assert guest.token not in str(answer.headers)
        copied = {"Cookie": answer.headers["set-cookie"].partition(";")[0]}
        assert http.get("/_dash-layout", headers=copied).status_code == 200
        again = http.post("/login", data={"token": copied["Cookie"].partition("=")[2]})
        assert "A session cannot open another" in again.text
        assert guest.me().name == "guest"
        end()
        assert http.get("/_dash-layout", headers=copied).status_code == 401


def test_a_blank_token_never_borrows_the_login_of_the_process(server, monkeypatch):
    monkeypatch.setenv("KDRIFT_TOKEN", server.token)
    http = TestClient(create_app(server.url, ["testserver"]))
    for headers in ({}, {"Authorization": "Bearer  "}, {"Cookie": 'kdrift_session=" "'}):
        assert http.get("/_dash-layout", headers=headers).status_code == 401
    assert http.post("/login", data={"token": " "}).status_code == 401


def test_nobody_is_let_in_while_the_api_is_down():
    http = TestClient(create_app(f"http://127.0.0.1:{free_port()}", ["testserver"]))
    assert http.get("/", headers=bearer("any")).status_code == 503
    assert http.post("/login", data={"token": "any"}).status_code == 503
    out = http.post("/logout", headers={"Cookie": "kdrift_session=any"})
    assert "did not end the session" in out.text
    assert "Max-Age=0" in out.headers["set-cookie"]
    assert http.get("/healthz").json() == {"status": "ok"}


def test_host_and_origin_are_checked(http, server):
    token = bearer(server.token)
    assert http.get("/", headers=token | {"Host": "other.example"}).status_code == 400
    for origin in ("http://other.example", "http://127.0.0.1:1", "null"):
        assert http.post("/_dash-update-component", headers=token | {"Origin": origin}).status_code == 403
        assert http.post("/login", data={"token": server.token}, headers={"Origin": origin}).status_code == 403


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_hidden_from_scripts_and_other_sites(http, server, dashboard_url, scheme):
    origin = {"Origin": dashboard_url.replace("http", scheme)}
    cookie = http.post("/login", data={"token": server.token}, headers=origin).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert ("; Secure" in cookie) == (scheme == "https")


@pytest.mark.parametrize("wanted", ["//other.example", "https://other.example", "/\\other.example", "/?a\r\nb"])
def test_signing_in_leads_only_to_the_dashboard(http, server, wanted):
    answer = http.post("/login", params={"next": wanted}, data={"token": server.token})
    assert answer.headers["location"] == "/"


def test_an_oversized_form_is_refused(http, server):
    assert http.post("/login", data={"token": server.token, "rest": "x" * 10_000}).status_code == 401


def test_signing_in_by_hand_keeps_the_link_and_signing_out_ends_it(tab, tiny):
    page = tab.page
    page.goto(f"{tab.url}/?run={tiny}&task=T2")
    page.get_by_label("Paste your token").fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("does not know this token")
    assert "401" in tab.errors.pop()

    page.get_by_label("Paste your token").fill(f" {tab.token} ")
    page.get_by_role("button", name="Sign in").click()
    expect(tab.panel("labels").locator(".subject")).to_have_text("T2")
    assert page.evaluate("document.cookie") == ""

    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/login")
    assert page.context.cookies() == []


def test_a_link_signs_in_without_putting_the_token_in_any_address(tab, tiny):
    tab.open(run=tiny)
    assert tab.page.url == f"{tab.url}/?run={tiny}"
    assert not [url for url in tab.requests if tab.token in url.partition("#")[0]]


def test_a_page_that_loses_its_cookie_goes_to_the_sign_in_page(tab, tiny):
    tab.open(run=tiny)
    tab.plot("filters")
    tab.page.context.clear_cookies()
    tab.panel("task").get_by_role("button", name="T2").click()
    expect(tab.page.get_by_label("Paste your token")).to_be_visible()
    assert "401" in tab.errors.pop()


def test_the_dashboard_loads_no_torch():
    code = "import sys, kdrift_dashboard.app as a; a.create_app('', []); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_user_over_the_rate_limit_is_refused_and_not_kept_waiting(tmp_path):
    with deployment("embedded", tmp_path, worker=False, requests_per_second=1) as server:
        url = serve_dashboard(server)
        answers = [httpx.get(f"{url}/_dash-layout", headers=bearer(server.token)) for _ in range(25)]
    assert {answer.status_code for answer in answers} == {200, 429}
    assert all("Wait and repeat" in answer.text for answer in answers if answer.status_code == 429)
