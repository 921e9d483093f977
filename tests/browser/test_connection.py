"""A server that goes away, freezes or fails, and a browser whose clock is wrong."""

import re
import signal
import time

import pytest
from playwright.sync_api import expect

from tests.browser.actions import PHONE, button, link, wait_until_live
from tests.support.steps import call, write
from tests.support.waiting import wait_for


@pytest.fixture
def context(browser, site):
    """One for each test, since a clock belongs to a context."""
    with browser.new_context(base_url=site.url, viewport=PHONE) as own:
        yield own


@pytest.mark.parametrize("view", ["runs", "threads", "runs/{run}", "threads/{thread}/files"])
def test_a_frozen_server_gets_a_banner_and_the_view_recovers(
    page, visit, site, api, thread, probe, view
):
    run = api.submit(probe.step("held", hold=True), write(f"{thread}-new", ""), threadId=thread)
    page.clock.install()
    visit(view.format(run=run["runId"], thread=thread))
    wait_until_live(page)
    banner = page.locator("#banner")
    site.processes["serve"].signal(signal.SIGSTOP)
    try:
        page.clock.fast_forward(3000)
        expect(banner).to_have_count(0)
        page.clock.fast_forward(25_000)
        expect(banner).to_contain_text("The server does not answer.", timeout=10_000)
        expect(banner).to_be_in_viewport(ratio=1)
        expect(page.locator("#connection")).to_have_text("Reconnecting")
    finally:
        site.processes["serve"].signal(signal.SIGCONT)
    probe.release()
    api.run(call("echo"), threadId=api.thread(id=f"{thread}-new"))
    expect(page.locator("main")).to_contain_text(f"{thread}-new")
    expect(banner).to_have_count(0)


def test_a_view_and_a_file_that_fail_to_load_recover(page, visit, api):
    run = api.run(write("a.md", "Here at last."))
    page.route("**/workspace/files?*", lambda route: route.abort())
    page.route("**/workspace/exports?*", lambda route: route.fulfill(status=502))
    visit(f"runs/{run['runId']}/files?path=a.md")
    expect(page.locator("#banner")).to_contain_text("does not answer")
    page.unroute("**/workspace/files?*")
    expect(page.locator("#banner")).to_contain_text("answered 502")
    page.unroute("**/workspace/exports?*")
    expect(page.locator(".code .text")).to_have_text("Here at last.")
    expect(page.locator("#banner")).to_have_count(0)


@pytest.mark.parametrize("error", [-3600, 3600])
def test_durations_count_by_the_servers_clock(page, visit, api, probe, error):
    run = api.submit(probe.step("held", hold=True))
    page.clock.install(time=time.time() + error)
    visit(f"runs/{run['runId']}")
    took = page.locator(".facts .number")
    expect(took).to_have_text(re.compile(r"^[\d.]+ m?s$"))
    first = took.inner_text()
    wait_for(lambda: took.inner_text() != first, "the duration to count on")
    expect(page.locator(".facts time")).to_have_text("just now")


def test_a_view_without_a_token_outlasts_a_restart(page, deploy):
    own = deploy().start()
    page.goto(own.url)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    own.kill("serve")
    expect(page.locator("#connection")).to_have_text("Reconnecting")
    run = own.start().api.failure(call("explode"))
    link(page, run["runId"]).click()
    with page.expect_response("**/resume") as answer:
        button(page, "Resume run").click()
    assert answer.value.ok
