"""With no token, pages from other sites are kept out."""

import pytest

from tests.support.api import refusal
from tests.support.deployment import Deployment

FRIEND = "http://localhost:3000"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    settings = f'[api]\ncors_origins = ["{FRIEND}"]\n'
    with Deployment(tmp_path_factory.mktemp("open"), settings=settings) as deployment:
        yield deployment.start().api


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:8787", "[::1]:8787"])
def test_loopback_names_are_served(api, host):
    assert api.http.get("/v1/runs", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["a.example", "localhost.a.example", "127.0.0.1.a.example", ""])
def test_a_foreign_host_is_refused(api, host):
    assert refusal(api.http.get("/v1/runs", headers={"Host": host})) == (
        421,
        "request.foreign_host",
    )


@pytest.mark.parametrize("origin", ["http://a.example", "null", "http://localhost:3001"])
@pytest.mark.parametrize("method", ["GET", "POST", "OPTIONS"])
def test_a_foreign_origin_is_refused(api, origin, method):
    response = api.http.request(method, "/v1/threads", headers={"Origin": origin})
    assert refusal(response) == (403, "request.foreign_origin")
    assert "access-control-allow-origin" not in response.headers


def test_its_own_origin_and_a_listed_one_are_served(api):
    assert api.post("/v1/threads", {}, headers={"Origin": api.url}).status_code == 201
    asking = {
        "Origin": FRIEND,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,idempotency-key",
    }
    preflight = api.http.options("/v1/runs", headers=asking)
    error = api.http.get("/v1/runs/none", headers={"Origin": FRIEND})
    assert (preflight.status_code, error.status_code) == (200, 404)
    for response in (preflight, error):
        assert response.headers["access-control-allow-origin"] == FRIEND


@pytest.mark.parametrize("declared", [{"Content-Type": "text/plain; application/json"}, {}])
def test_json_under_another_type_is_refused(api, declared):
    response = api.http.post("/v1/threads", content=b"{}", headers=declared)
    assert refusal(response) == (415, "request.unsupported_media_type")


def test_the_types_case_and_parameters_do_not_matter(api):
    declared = {"Content-Type": "Application/JSON ; charset=utf-8"}
    assert api.http.post("/v1/threads", content=b"{}", headers=declared).status_code == 201


def test_an_upload_may_have_any_type_but_no_foreign_origin(api):
    files = api.workspace(api.thread())
    for method, route, status in (
        ("POST", "/v1/uploads", 201),
        ("PUT", f"{files.route}/files/a", 202),
    ):

        def send(origin, method=method, route=route):
            headers = {"Origin": origin, "Content-Type": "text/plain"}
            return api.http.request(method, route, content=b"a", headers=headers)

        assert refusal(send("http://a.example")) == (403, "request.foreign_origin")
        asking = {"Origin": FRIEND, "Access-Control-Request-Method": method}
        asking["Access-Control-Request-Headers"] = "content-type,idempotency-key"
        preflight, sent = api.http.options(route, headers=asking), send(FRIEND)
        assert (preflight.status_code, sent.status_code) == (200, status)
        for response in (preflight, sent):
            assert response.headers["access-control-allow-origin"] == FRIEND
    api.completed(sent.json())
    assert files.history() == [("a", 1)]
