"""A thin HTTP client: it knows the routes, and nothing of the product's code."""

import httpx

from tests.support.waiting import PATIENCE, wait_for

ENDED = ("completed", "failed", "cancelled")


def body(response, status=200):
    assert response.status_code == status, f"{response.status_code} {response.text[:2000]}"
    return response.json()


def refusal(response):
    """The status and code of an error response, whose shape is checked."""
    assert response.status_code >= 400, f"{response.status_code} {response.text[:2000]}"
    assert response.headers["content-type"].startswith("application/json"), response.text[:2000]
    error = response.json()["error"]
    assert error["message"].strip()
    return response.status_code, error["code"]


def pick(mapping, *keys):
    return tuple(mapping[key] for key in keys)


class Api:
    """Methods that take a `run` want a Run as the server gave it."""

    def __init__(self, url):
        self.url = url
        self.http = httpx.Client(
            base_url=url,
            timeout=2 * PATIENCE,
            trust_env=False,
            verify=False,  # plain HTTP only: this saves loading the CA bundle
            limits=httpx.Limits(keepalive_expiry=2),  # never race the server's own idle timeout
        )

    def close(self):
        self.http.close()

    def get(self, route, /, **params):
        return self.http.get(route, params=params or None)

    def post(self, route, json=None, **options):
        return self.http.post(route, json=json, **options)

    def post_raw(self, route, content):
        return self.http.post(route, content=content, headers={"Content-Type": "application/json"})

    def health(self):
        """The status of `/health`, or None while nothing listens."""
        try:
            return self.get("/health").status_code
        except httpx.TransportError:
            return None

    def thread(self, **fields):
        return body(self.post("/v1/threads", fields), 201)["id"]

    def submit(self, *script, **fields):
        return body(self.post("/v1/runs", {"script": script, **fields}), 202)

    def submit_batch(self, requests):
        return body(self.post("/v1/runs/batch", {"runs": requests}), 202)["runs"]

    def current(self, run, **params):
        return body(self.get(f"/v1/runs/{run['runId']}", **params))

    def wait(self, run):
        ended = self.current(run, wait=PATIENCE)
        assert ended["status"] in ENDED, f"Not ended after {PATIENCE} s: {ended}"
        return ended

    def completed(self, run):
        ended = self.wait(run)
        assert ended["status"] == "completed", ended
        return ended

    def run(self, *script, **fields):
        """Submit a script that must complete, and give the ended Run."""
        return self.completed(self.submit(*script, **fields))

    def output(self, *script, **fields):
        return self.run(*script, **fields)["output"]

    def failure(self, *script, **fields):
        """Submit a script that must fail, and give the ended Run."""
        ended = self.wait(self.submit(*script, **fields))
        assert ended["status"] == "failed", str(ended)[:2000]
        assert ended["error"]["message"].strip()
        return ended

    def error_code(self, *script, **fields):
        return self.failure(*script, **fields)["error"]["code"]

    def cancel(self, run):
        return self.post(f"/v1/runs/{run['runId']}/cancel")

    def resume(self, run):
        return self.post(f"/v1/runs/{run['runId']}/resume")

    def events(self, run, **params):
        return body(self.get(f"/v1/runs/{run['runId']}/events", **params))

    def event_types(self, run):
        return [event["type"] for event in self.events(run, content="false")]

    def payloads(self, run, event_type):
        return [event["payload"] for event in self.events(run) if event["type"] == event_type]

    def wait_for_event(self, run, event_type):
        return wait_for(lambda: self.payloads(run, event_type), f"a {event_type} event")

    def pages(self, route, key, **params):
        """Every page of a list that has a `nextCursor`."""
        while True:
            page = body(self.get(route, **params))
            yield page[key]
            if not page.get("nextCursor"):
                return
            params["cursor"] = page["nextCursor"]

    def workspace(self, owner):
        """The workspace as of a Run, or the present one of a thread, given by its ID."""
        place = f"threads/{owner}" if isinstance(owner, str) else f"runs/{owner['runId']}"
        return Workspace(self, f"/v1/{place}/workspace")


class Workspace:
    def __init__(self, api, route):
        self._api = api
        self.route = route

    def get(self, sub_route="", /, **params):
        return self._api.get(self.route + sub_route, **params)

    def whole(self, **params):
        return body(self.get(**params))

    def contents(self):
        return {file["path"]: file["content"] for file in self.whole()["files"]}

    def history(self):
        """`(path, version)` of every version, in the order written."""
        versions = self.whole(content="false")["versions"]
        return [pick(version, "path", "version") for version in versions]

    def export(self, path, **params):
        response = self.get("/exports", path=path, **params)
        assert response.status_code == 200, f"{path}: {response.text[:2000]}"
        return response.content

    def diff(self, path, old, new):
        return self.get("/diffs", path=path, fromVersion=old, toVersion=new)
