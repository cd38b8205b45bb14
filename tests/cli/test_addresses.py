"""Addresses as people paste them, and which requests go through a proxy."""

import asyncio
import socket

import pytest

from kdrift_core.client import Client
from kdrift_core.client.addresses import proxy_for, server_address
from kdrift_core.client.login import resolve_login, save_login
from kdrift_core.errors import KdriftError, ServerError, UsageError
from kdrift_dashboard.web.access import Viewers
from tests.support.proxy import VARIABLES, mock_proxy
from tests.support.servers import free_port

ADA = b'{"name": "ada", "role": "member"}'
REMOTE = "http://drift.invalid"


@pytest.fixture
def proxy(monkeypatch):
    with mock_proxy() as proxy:
        for name, value in proxy.variables.items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def api():
    with mock_proxy() as api:
        api.status, api.body = 200, ADA
        yield api


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        (" HTTPS://Drift.Example.org:443/\r\n", "https://drift.example.org"),
        ("http://127.0.0.1:8040/login?next=/%3Frun%3D1#token=kd_secret", "http://127.0.0.1:8040"),
        ("http://127.0.0.1:8040/?run=0123", "http://127.0.0.1:8040"),
        ("http://[::1]:8040/api/v1/", "http://[::1]:8040"),
        ("http://my_api:8000/api/v1/runs", "http://my_api:8000"),
        ("https://example.org/drift/", "https://example.org/drift"),
    ],
)
def test_a_link_to_a_server_stands_for_it(typed, address):
    assert server_address(typed) == address


@pytest.mark.parametrize(
    "typed",
    [
        *("host:8040", '"http://host"', "http://", "http://host:80a", "http://host:99999", "http://host:-1"),
        *("http://[::1", "http://a..b", "http://a b", "http://a\nb", "http://ada:kd_secret@host", "http://xn--"),
    ],
)
def test_a_wrong_address_is_refused_without_repeating_a_secret(typed):
    with pytest.raises(UsageError, match="address") as refusal:
        Client(f"{typed}/login#token=kd_secret")
    assert "kd_secret" not in str(refusal.value)


def test_a_stored_token_serves_each_spelling_of_its_address_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("KDRIFT_HOME", str(tmp_path))
    monkeypatch.delenv("KDRIFT_TOKEN", raising=False)
    save_login("https://Drift.example.org", "stored")
    assert resolve_login("https://drift.example.org/?run=1") == ("https://drift.example.org", "stored")
    assert resolve_login("https://drift.example.org/login#token=linked")[1] == "linked"
    with pytest.raises(UsageError, match="no token"):
        resolve_login("https://drift.example.org:8443")


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.", "a.localhost", "127.0.1.1", "[::1]", "0.0.0.0"])
def test_no_name_of_this_machine_has_a_proxy(proxy, host):
    assert proxy_for(f"http://{host}:8040") is None
    assert proxy_for("http://localhost.example.org").url == proxy.url


def test_a_remote_server_is_reached_through_the_proxy_whatever_the_other_variables_hold(proxy, monkeypatch):
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "[::1],fe80::/10,.example.org")
    proxy.status, proxy.body = 200, ADA
    assert Client(REMOTE, "token").me().name == "ada"
    assert proxy.requests == [f"GET {REMOTE}/api/v1/me"]
    assert proxy_for("https://drift.example.org:8443") is None


def test_a_proxy_that_refuses_is_named(proxy):
    proxy.status = 407
    for url, variable in [(REMOTE, "http_proxy"), ("https://drift.invalid", "https_proxy")]:
        with pytest.raises(ServerError, match=rf"407.*{variable}.*add drift\.invalid to no_proxy"):
            Client(url, "token").me()


@pytest.mark.parametrize(
    ("form", "problem"),
    [
        *((form, "no valid") for form in ("socks4://{}", "http://{}x", "http://{}0000", "http://")),
        *((form, "") for form in ("socks5://{}", "{}")),
    ],
)
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch, form, problem):
    for name in (*VARIABLES, "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", form.format(f"ada:hunter2@127.0.0.1:{free_port()}"))
    with pytest.raises(KdriftError, match=rf"all_proxy.*{problem}.*no_proxy") as refusal:
        Client(REMOTE, "token").me()
    assert "hunter2" not in str(refusal.value)


def test_the_dashboard_calls_the_api_directly_by_any_name(proxy, api, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    viewer = asyncio.run(Viewers(f"http://api:{api.server_port}").identify("token"))
    assert (viewer.user.name, proxy.requests) == ("ada", [])


@pytest.mark.parametrize("body", [b"<html>", b'{"status": "ok"}'])
def test_another_program_at_the_address_is_no_traceback(api, body):
    api.body = body
    with pytest.raises(ServerError, match="Check that it is a KnowledgeDrift server"):
        Client(api.url, "token").runs()


def test_a_file_of_certificates_that_holds_none_is_named(api, tmp_path, monkeypatch):
    (tmp_path / "root.crt").write_text("no certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "root.crt"))
    with pytest.raises(UsageError, match="SSL_CERT_FILE"):
        Client(api.url, "token")
