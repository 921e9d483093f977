"""Chromium, driven by Playwright, and one server with a token and a model."""

from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.missing_programs import require
from tests.support.deployment import SAMPLE_TOOLS, Deployment
from tests.support.providers import KEYS, Provider
from tests.support.waiting import PATIENCE

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TOKENS = {"STEPWELL_TOKEN": "full-secret", "STEPWELL_READ_TOKEN": "read-secret"}
RECORD_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) =>
    reportError(new Error(`${event.violatedDirective} blocked ${event.blockedURI}`)))"""

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright is open, no other test could start an event loop."""
    [program] = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture(scope="module")
def provider():
    with Provider() as server:
        yield server


@pytest.fixture(scope="module")
def flows():
    """The name of the module, in this folder, that has the project's workflows."""
    return "flows"


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider, flows):
    env = TOKENS | KEYS | {"no_proxy": "*", "NO_PROXY": "*"}
    env["PROVIDER_URL"] = provider.base_url("openai")
    folder = tmp_path_factory.mktemp("viewer")
    settings = f'tools = ["tools", "flows"]\n{provider.settings("openai")}'
    source = Path(__file__).with_name(f"{flows}.py")
    files = {"tools.py": SAMPLE_TOOLS.read_bytes(), "flows.py": source.read_bytes()}
    with Deployment(folder, settings=settings, files=files, env=env) as deployment:
        deployment.start().api.http.headers["Authorization"] = "Bearer full-secret"
        yield deployment


@pytest.fixture
def api(site):
    return site.api


@pytest.fixture(scope="module")
def context(browser, site):
    """Shared, as it is slow to make. Each tab has a session storage of its own."""
    return browser.new_context(base_url=site.url, locale="en-GB", reduced_motion="reduce")


@pytest.fixture
def page(context):
    """Fails its test on a script's error, a breach of the CSP or a request to another host."""
    faults = []

    def check(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:", "blob:")):
            faults.append(request.url)

    with context.new_page() as page:
        page.add_init_script(RECORD_VIOLATIONS)
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", check)
        yield page
    assert faults == []


@pytest.fixture
def visit(page):
    """Opens a view's URL, signed in."""
    page.add_init_script("sessionStorage.setItem('stepwell.token', 'full-secret')")
    return lambda route: page.goto(f"/#/{route}")
