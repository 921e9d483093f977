"""A model's reply as it arrives, and what a model run was given and has used."""

import json
import threading

import pytest
from playwright.sync_api import expect

from stepwell.demo.chart import bar_chart
from tests.browser.actions import PHONE, Place, button, link, press, wait_until_live
from tests.support.api import body
from tests.support.providers import Fault, Reply
from tests.support.steps import write

VIEWS = ["runs/{run}", "threads/{thread}/conversation"]


@pytest.fixture(scope="module")
def flows():
    return "agent_flows"


def ask(api, thread, message="Tell me.", **more):
    return body(api.post("/v1/runs", {"message": message, "threadId": thread, **more}), 202)


def watch(page, visit, view, run):
    """Opens the view, and waits until it would get the run's text."""
    with page.expect_response(lambda response: "deltas=true" in response.url):
        visit(view.format(run=run["runId"], thread=run["threadId"]))
    wait_until_live(page)


@pytest.mark.parametrize("view", VIEWS)
def test_a_reply_arrives_and_only_its_last_attempt_stays(page, visit, api, thread, provider, view):
    begin, fail, end = (threading.Event() for _ in range(3))
    start, rest = "<b>Dear</b> 🦊,", " and so on." * 400
    provider.will(
        Reply(pieces=["False start", "."], hold=begin, pause=fail, breaks="closed"),
        Reply(pieces=[start, rest], pause=end),
    )
    watch(page, visit, view, ask(api, thread))
    draft = page.locator("[data-draft]")
    begin.set()
    expect(draft).to_have_text("False start")
    fail.set()
    expect(draft).to_have_text(start)
    expect(page.locator("main")).not_to_contain_text("False start")

    text = draft.element_handle()
    text.evaluate("p => getSelection().setBaseAndExtent(p.firstChild, 3, p.firstChild, 7)")
    end.set()
    expect(draft).to_have_count(0)
    assert text.evaluate("p => p.isConnected && p.textContent") == start + rest
    assert page.evaluate("getSelection().toString()") == "Dear"


@pytest.mark.parametrize("view", VIEWS)
def test_a_cancelled_reply_is_withdrawn(page, visit, api, thread, provider, view):
    begin, end = threading.Event(), threading.Event()
    provider.will(Reply(pieces=["Half", " an answer"], hold=begin, pause=end))
    run = ask(api, thread)
    watch(page, visit, view, run)
    begin.set()
    expect(page.locator("[data-draft]")).to_have_text("Half")
    api.cancel(run)
    end.set()
    expect(page.locator(".status")).to_have_text("cancelled")
    expect(page.locator("main")).not_to_contain_text("Half")


def test_lost_text_is_marked_and_the_reader_is_left_alone(page, visit, api, thread, provider):
    """The test sends the frames, since a real server loses them only by chance."""
    end, frames = threading.Event(), []
    provider.will(Reply("The truth.", hold=end))
    run = ask(api, thread)

    def send(*deltas):
        for attempt, offset, text in deltas:
            delta = {"stepId": f"{run['runId']}:1", "attempt": attempt, "offset": offset}
            frames.append(f"event: delta\ndata: {json.dumps(delta | {'text': text})}\n\n")

    page.route("**/stream?*deltas=true*", lambda route: route.fulfill(body="".join(frames)))
    page.set_viewport_size(PHONE)
    visit(f"threads/{thread}/conversation")
    draft = page.locator("[data-draft]")
    send((2, 5, "🦊🦊"), (2, 7, "a"), (2, 6, "🦊ab"), (1, 9, "stale"), (2, 11, "z"))
    expect(draft).to_have_text("text missed🦊🦊abtext missedz")

    send((3, 0, "line\n" * 100))
    expect(draft).to_have_text("line\n" * 100)
    expect(page.locator(".outcome")).to_be_in_viewport()
    place = Place(page.get_by_text("Tell me."), page.locator(".byline a").first)
    send((3, 500, "more\n" * 100))
    expect(draft).to_contain_text("more")
    place.assert_kept()
    end.set()
    expect(page.locator(".prose")).to_have_text(["Tell me.", "The truth."])


def test_a_run_shows_what_it_was_given_and_what_it_used(page, visit, api, thread, provider):
    api.run(write("a.png", bar_chart("Old", [("North", 3)])), threadId=thread)
    provider.will(Reply('{"total": "5"}', usage=(1200, 34), cached=(800, 0)))
    schema = {"type": "object", "properties": {"total": {"type": "string"}}}
    run = api.completed(ask(api, thread, attachments=["a.png"], maxTurns=3, outputSchema=schema))
    api.run(write("a.png", bar_chart("New", [("North", 4)])), threadId=thread)
    visit(f"runs/{run['runId']}")
    expect(page.locator(".tokens")).to_have_text("1,200 in (800 cached), 34 out")
    expect(page.locator(".cost")).to_have_text("gpt-5.51,200 in (800 cached), 34 out")
    expect(page.locator(".note .facts")).to_have_text("At most3 turns")
    expect(page.locator(".step").last).to_have_text('Outputtotal"5"')
    press(page.get_by_text("Output schema"))
    expect(page.locator(".schema .value")).to_contain_text('{"total":{"type":"string"}}')
    expect(page.locator(".attachments a")).to_contain_text("a.pngv1")

    api.wait(ask(api, thread, attachments=["absent.pdf"]))
    visit(f"threads/{thread}/conversation")
    expect(page.locator(".chip")).to_contain_text(["a.pngv1", "absent.pdfmissing"])
    press(page.locator("a.chip"))
    expect(page.get_by_alt_text("a.png")).to_be_visible()
    assert page.url.endswith("files?path=a.png&version=1")


def test_a_compaction_is_a_step_of_its_own(page, visit, api, thread, provider):
    api.run(write("long.txt", "A line of some length.\n" * 1500), threadId=thread)
    too_long = Fault(
        400, "This model's maximum context length is 9000.", code="context_length_exceeded"
    )
    provider.will(Reply(calls=[("read_file", {"path": "long.txt"})]), too_long, Reply("Read."))
    run = api.completed(ask(api, thread))
    visit(f"runs/{run['runId']}")
    titles = ["Model", "read_file", "Conversation shortened", "Model"]
    expect(page.locator(".step summary strong")).to_have_text(titles)
    press(page.get_by_text("Conversation shortened"))
    expect(page.locator("details[open]")).to_contain_text("only the start of 1 tool result.")


def test_an_agents_requests_are_turns_and_count_for_its_parent(page, visit, api, provider):
    first, begin, end = (threading.Event() for _ in range(3))
    provider.will(
        Reply(calls=[("look_up", {"word": "well"})], usage=(100, 10), hold=first),
        Reply(pieces=["A hole", " with water."], usage=(200, 20), hold=begin, pause=end),
    )
    parent = body(api.post("/v1/runs", {"workflow": "delegate"}), 202)
    visit(f"runs/{parent['runId']}")
    expect(page.locator(".wait-notice")).to_contain_text("its children")
    first.set()
    expect(page.locator(".tokens")).to_have_text("100 in, 10 out")

    [child] = body(api.get(f"/v1/runs?parentId={parent['runId']}"))["runs"]
    watch(page, visit, VIEWS[0], child)
    begin.set()
    expect(page.locator("[data-draft]")).to_have_text("A hole")
    end.set()
    expect(page.locator("details .prose")).to_have_text("A hole with water.")
    titles = ["Model of clerk", "look_up", "Model of clerk", "Waiting for the signal thanks"]
    expect(page.locator(".step summary strong")).to_have_text(titles)
    press(page.locator("summary strong").nth(1))
    expect(page.locator(".value")).to_have_text(["wordwell", "well is a noun"])


def test_usage_is_kept_current_for_a_chosen_period(page, visit, api, thread, provider):
    def spend():
        provider.will(Reply("Yes.", usage=(1000, 7)))
        api.completed(ask(api, thread))
        used = next(u for u in body(api.get("/v1/usage"))["usage"] if u["model"] == "gpt-5.5")
        keys = "requests inputTokens cacheReadTokens cacheWriteTokens outputTokens"
        return [used["model"], *(f"{used[key]:,}" for key in keys.split())]

    figures = spend()
    page.set_viewport_size(PHONE)
    visit("runs")
    press(link(page, "Usage"))
    cells = page.locator(".usage tr", has=page.get_by_text("gpt-5.5", exact=True)).locator("td")
    expect(cells).to_have_text(figures)
    expect(cells).to_have_text(spend())
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.get_by_label("To", exact=True).fill("2020-01-31")
    press(button(page, "Show"))
    expect(page.get_by_text("No tokens used in this period")).to_be_visible()
    for query, fault in [
        ("from=2020-02-01&to=2020-01-31", "ends before"),
        ("to=2021-02-30", "day"),
    ]:
        visit(f"usage?{query}")
        expect(page.locator(".problem")).to_contain_text(fault)
