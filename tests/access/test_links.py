"""Tokens that read one URL."""

from urllib.parse import urlencode

import httpx
import pytest

from stepwell_api.auth.tokens import EVERYTHING, Authority, Tokens
from stepwell_store.protocol import clock
from stepwell_store.protocol.errors import StepwellError
from tests.support.api import body, refusal
from tests.support.steps import write

PATH = "a b+é&.txt"


def test_a_link_reads_one_url_and_no_more_than_the_token_that_asked(deploy):
    api = deploy(env={"STEPWELL_TOKEN": "full", "STEPWELL_READ_TOKEN": "read"}).start().api
    api.http.headers["Authorization"] = "Bearer full"
    thread = api.thread()
    api.run(write(PATH, "in the thread"), threadId=thread)
    alone = api.run(write(PATH, "alone"), write("other.txt", "other"))["runId"]
    scoped = body(api.post(f"/v1/threads/{thread}/tokens", {"expiresIn": 50}))

    def link(url, token):
        headers = {"Authorization": f"Bearer {token}"}
        return body(api.http.get("/v1/access/link", params={"url": url}, headers=headers))

    def follow(url, issued, method="GET"):
        url = f"{api.url}{url}{'&' if '?' in url else '?'}access_token={issued['token']}"
        return httpx.request(method, url, trust_env=False, verify=False)

    url = f"/v1/runs/{alone}/workspace/exports?{urlencode({'path': PATH})}"
    for token in ("full", "read"):
        issued = link(url, token)
        assert follow(url, issued).text == follow(url.replace("+", "%20"), issued).text == "alone"
        for other in (f"{url}&path=other.txt", f"/v1/runs/{alone}", "/v1/access/link?url=/v1/runs"):
            assert refusal(follow(other, issued)) == (401, "auth.required")

    assert refusal(follow(url, link(url, scoped["token"]))) == (403, "auth.forbidden")
    own = url.replace(f"runs/{alone}", f"threads/{thread}")
    issued = link(own, scoped["token"])
    assert follow(own, issued).text == "in the thread"
    assert issued["expiresAt"] == scoped["expiresAt"]

    route = f"/v1/threads/{thread}"
    assert refusal(follow(route, link(route, "full"), "DELETE")) == (403, "auth.forbidden")
    assert refusal(api.get("/v1/access/link", url="runs")) == (400, "request.invalid")


def test_a_link_lasts_a_minute(monkeypatch):
    authority = Authority(Tokens("full"), lambda: "store")
    token, expires_at = authority.issue_link("/v1/runs", EVERYTHING)
    assert expires_at <= clock.now() + 60 * clock.SECOND
    assert not authority.link_rights(token, "/v1/runs", "").may_write
    monkeypatch.setattr(clock, "now", lambda: expires_at)
    with pytest.raises(StepwellError, match="expired"):
        authority.link_rights(token, "/v1/runs", "")
