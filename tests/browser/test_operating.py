"""The overview, the filter by tenant, logs and schedules."""

import re

from playwright.sync_api import expect

from tests.browser.actions import PHONE, button, is_cut, link, press, wait_until_live
from tests.support.api import body, refusal
from tests.support.steps import call

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_overview_follows_one_tenant_through_every_list(page, visit, api):
    other = api.run(call("echo", value=1), threadId=api.thread(tenant="other"))
    visit("")
    expect(link(page, other["runId"])).to_be_visible()
    page.get_by_label("Tenant").fill(" Zoë & co ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No run ended in this period")).to_be_visible()
    wait_until_live(page)

    thread = api.thread(tenant="Zoë & co")
    api.run(call("echo", value=1), threadId=thread)
    api.failure(call("sheet", number=3), threadId=thread)
    api.submit(call("pay", to="Ann", cents=1), threadId=thread)
    throughput, backlog = (page.get_by_role("figure", name=n) for n in ("Throughput", "Backlog"))
    expect(throughput.locator("dd")).to_have_text(["1", "1", "0"])
    expect(backlog.locator("dd")).to_have_text(["0", "1"])
    bars = backlog.get_by_role("slider")
    bars.press("Home")
    expect(backlog.locator("dd")).to_have_text(["0", "0"])
    bars.press("End")
    expect(bars).to_have_attribute("aria-valuetext", re.compile("so far: .* 0, Running 1$"))
    throughput.get_by_role("slider").hover(position={"x": 9, "y": 9})
    expect(throughput.locator("dd")).to_have_text(["0", "0", "0"])
    link(page, "7 days").click()
    expect(throughput).to_contain_text("per 3 hours")

    page.set_viewport_size(PHONE)
    assert not is_cut(page.locator("html"))
    for section, count in {"Runs": 3, "Threads": 1, "Approvals": 1, "Schedules": 0}.items():
        link(page, section).click()
        expect(page.locator("h1")).to_have_text(section)
        expect(page.get_by_label("Tenant")).to_have_value("Zoë & co")
        expect(page.locator("tbody tr, .approval")).to_have_count(count)
    link(page, "All tenants").click()
    expect(page).to_have_url(re.compile("#/schedules$"))
    visit("?status=failed")
    expect(page.locator("h1")).to_have_text("Runs")


def test_activity_refuses_a_backward_period(api):
    backward = api.get("/v1/activity", since="2030-01-02", until="2030-01-01")
    assert refusal(backward) == (400, "request.invalid")


def test_a_failed_run_leads_to_its_traceback_and_logs_stay_text(page, visit, api):
    run = api.failure(call("look_up", key=MARKUP), timeoutSeconds=90)
    visit(f"runs/{run['runId']}")
    expect(page.locator(".heading .facts")).to_contain_text("Timeout1 min 30 s")
    page.get_by_text("Traceback of attempt 2").click()
    expect(page.locator(".heading .traceback")).to_contain_text(f"KeyError: '{MARKUP}'")
    link(page, "Failed at step 1").click()
    lines = [re.compile(re.escape(f"WARNING shelf Try {n} for {MARKUP}")) for n in (1, 2, 3, 4)]
    expect(page.locator(".records")).to_have_text(lines[:2])
    api.resume(run)
    expect(page.locator(".records")).to_have_text(lines)
    expect(page.locator("main img")).to_have_count(0)


def test_a_run_says_that_it_waits_for_a_limit(page, visit, api):
    run = api.submit(call("hourly"), call("hourly"))
    visit(f"runs/{run['runId']}")
    expect(page.locator(".wait-notice")).to_contain_text("limit on rate or concurrency")


def test_a_double_click_pauses_a_schedule_and_changes_nothing_else(page, visit, api):
    run = {"script": [call("echo", value=[1.0, 2**62 + 1])], "tenant": "acme"}
    nightly = {"cron": "0 3 1 1 *", "timezone": "Asia/Tokyo", "overlap": "queue", "run": run}
    assert api.http.put("/v1/schedules/nightly", json=nightly).is_success
    before = body(api.get("/v1/schedules/nightly"))
    visit("schedules")
    row = page.get_by_role("row").filter(has_text="nightly")
    expect(row).to_contain_text("0 3 1 1 * Asia/Tokyo")
    press(row.get_by_role("button"))
    press(row.get_by_role("button"))
    expect(button(page, "Resume")).to_be_visible()
    after = body(api.get("/v1/schedules/nightly"))
    assert repr(after) == repr(before | {"paused": True, "nextAt": None})

    link(page, "nightly").click()
    expect(page.locator("h1")).to_have_text("nightly")
    press(button(page, "Resume"))
    expect(page.locator(".title .status")).to_have_text("active")
