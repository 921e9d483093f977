"""A run's page says what happened, and offers only what works."""

from playwright.sync_api import expect

from tests.browser.actions import PHONE, button, link, press
from tests.support.steps import call, file, tolerated, write, write_all


def fill_the_slots(api, probe):
    for _ in range(4):
        api.submit(probe.step("busy", hold=True))
    probe.wait_for("busy", 4)


def test_two_clicks_resume_once_and_the_step_waits_for_a_worker(page, visit, api, probe):
    run = api.failure(probe.call("refuse"))
    fill_the_slots(api, probe)
    visit(f"runs/{run['runId']}")
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    press(button(page, "Resume run"))
    page.wait_for_timeout(100)
    page.mouse.down()
    page.wait_for_timeout(100)
    page.mouse.up()

    step = page.locator(".step").first
    expect(step).to_have_attribute("data-state", "queued")
    expect(step.locator(".took")).to_have_text("waiting")
    expect(page.locator(".icon-running")).to_have_count(0)
    probe.release()
    expect(page.locator(".title .status")).to_have_text("completed")
    expect(page.locator(".step").last).to_contain_text("Outputaccepted")
    assert [url.rpartition("/")[2] for url in posts] == ["resume"]


def test_a_run_that_is_resumed_elsewhere_is_followed(page, visit, api, probe):
    run = api.failure(probe.call("refuse"), probe.call("come_back", after=0.05, times=0))
    visit(f"runs/{run['runId']}")
    expect(page.locator("#connection")).to_have_text("Live")
    probe.release()
    api.resume(run)
    expect(page.locator(".step").nth(1)).to_have_attribute("data-state", "completed")
    expect(page.locator(".failure")).to_have_count(0)


def test_resume_is_withdrawn_when_a_later_run_starts(page, visit, api, thread):
    run = api.failure(call("explode"), threadId=thread)
    visit(f"runs/{run['runId']}")
    expect(button(page, "Resume run")).to_be_visible()
    later = api.run(call("echo"), threadId=thread)
    expect(button(page, "Resume run")).to_have_count(0)
    press(link(page, "a later run"))
    expect(page.locator("h1")).to_have_text(later["runId"])


def test_a_failure_on_a_later_page_is_in_the_heading(page, visit, api):
    run = api.failure(*[call("echo")] * 159, call("explode"), *[call("echo")] * 140)
    page.set_viewport_size(PHONE)
    visit(f"runs/{run['runId']}?page=1")
    expect(page.locator(".heading .problem")).to_contain_text("the gasket blew")
    expect(page.locator(".heading .problem")).to_be_in_viewport()
    expect(page.locator(".step")).to_have_count(100)
    for _ in range(2):
        press(link(page, "Failed at step 160"))
        expect(page.locator(".step[data-state=failed] .problem")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_artifact_steps_show_their_inputs(page, visit, api, thread):
    first = api.run(write("a.md", "one"), threadId=thread)
    run = api.failure(
        write("b.md", "two"),
        {"type": "artifact.restore", "runId": first["runId"], "paths": ["a.md"]},
        tolerated({"type": "artifact.delete", "paths": ["absent.md"]}),
        write_all([file("a.md", "three") | {"ifVersion": 0}]),
        threadId=thread,
    )
    visit(f"runs/{run['runId']}")
    expect(page.locator(".step summary")).to_have_count(4)
    for step in page.locator(".step").all():
        press(step.locator("summary"))
        expect(step.locator(".inputs")).to_be_visible()
    expect(page.locator(".inputs")).to_have_text(
        [
            "b.md",
            f"runId: {first['runId']}a.md",
            "continueOnError: trueabsent.md",
            "a.md ifVersion: 0",
        ]
    )
