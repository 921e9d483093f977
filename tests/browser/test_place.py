"""A reader keeps their place, and their clicks count, while events arrive."""

import threading

from playwright.sync_api import expect

from tests.browser.actions import Place, button, link, news, press, top_of, wait_until_live
from tests.support.api import body
from tests.support.providers import Fault, Reply
from tests.support.steps import call, file, write, write_all


def files(folder, count):
    return write_all(file(f"{folder}/{number:03}.txt", f"text {number}") for number in range(count))


def test_the_run_list(page, visit, api, thread, probe):
    def batch(count):
        return api.submit_batch([{"script": [call("echo")], "metadata": {"list": thread}}] * count)

    older = batch(30)
    held = api.submit(probe.step("held", hold=True), metadata={"list": thread})
    batch(15)
    visit(f"runs?metadata=list={thread}")
    wait_until_live(page)
    row = page.locator("tr", has_text=held["runId"])
    expect(row.locator(".status")).to_have_text("running")
    place = Place(row.locator(".tag"), row.get_by_role("link"))
    newest = api.completed(batch(55)[-1])  # Enough to push every row off the first page.
    expect(button(page, "Show the latest")).to_be_visible()
    probe.release()
    expect(row.locator(".status")).to_have_text("completed")
    place.assert_kept()

    target = link(page, older[-1]["runId"])
    top = top_of(target)
    press(target, news(page, "/v1/runs?", lambda: batch(1)))
    expect(page.locator("h1")).to_have_text(older[-1]["runId"])
    page.go_back()
    expect(target).to_be_visible()
    assert abs(top_of(target) - top) < 2
    press(button(page, "Show the latest"))
    expect(page.locator(".row-link").nth(1)).to_have_text(newest["runId"])


def test_the_timeline(page, visit, api, probe):
    script = files("a", 20), *[call("echo", value=f"said {n}") for n in range(40)]
    again = probe.call("come_back", after=0.1)
    run = api.submit(*script, again, *[call("echo")] * 70)
    visit(f"runs/{run['runId']}")
    press(button(page, "Show more (12 left)"))
    retried = page.locator(".step").nth(41)
    expect(retried.locator(".retries")).to_be_visible()
    for is_open in (1, 0, 1):
        press(retried.locator(".retries"), news(page, "/events?", lambda: None))
        expect(retried.locator("details[open]")).to_have_count(is_open)
    place = Place(retried.locator(".problem p").first, retried.locator("summary"))
    probe.release()
    expect(page.locator(".title .status")).to_have_text("completed")
    expect(page.locator(".step").nth(99)).to_have_attribute("data-state", "completed")
    place.assert_kept()
    expect(page.locator(".written").first.locator(".chip")).to_have_count(16)

    chip = retried.locator(".chip")
    chip.hover()
    top = top_of(chip)
    press(chip)
    expect(page.locator(".pane h2")).to_have_text("back.txt")
    page.go_back()
    expect(retried.locator("details[open]")).to_have_count(1)
    assert abs(top_of(chip) - top) < 2


def test_the_changes(page, visit, api, probe):
    run = api.submit(files("m", 210), probe.step("held", hold=True), files("a", 5))
    visit(f"runs/{run['runId']}/changes")
    press(button(page, "Show more (110 left)"))
    change = page.locator(".change", has_text="m/150.txt")
    press(change.locator("summary"))
    expect(change.locator(".added")).to_have_text("text 150")
    place = Place(change.locator(".added .text"), change.locator("summary"))
    probe.release()
    expect(page.locator(".toolbar p")).to_have_text("216 files changed")
    place.assert_kept()
    expect(page.locator(".change").last).to_contain_text("m/199.txt")


def test_the_tree_and_the_open_file(page, visit, api, thread):
    def later(*script):
        return api.run(*script, threadId=thread)

    lines = "".join(f"line {number}\n\n" for number in range(700))
    later(files("m", 450), write("log.txt", lines))
    visit(f"threads/{thread}/files?path=log.txt")
    wait_until_live(page)
    press(page.locator(".rows summary"))
    press(button(page, "Show more (250 left)"))
    press(button(page, "Show more (400 left)"))
    row = page.get_by_title("m/300.txt")
    row.scroll_into_view_if_needed()
    place, top = Place(page.get_by_text("line 600", exact=True), row), top_of(row)
    later(write("m/000a.txt", ""), write("a/new.txt", ""), write("log.txt", f"first\n\n{lines}"))
    expect(page.locator(".code .text").first).to_have_text("first")
    place.assert_kept()
    assert abs(top_of(row) - top) < 2


def test_a_click_counts_though_a_new_row_arrives_above_it(page, visit, api, thread):
    api.run(files("m", 3), threadId=thread)
    visit(f"threads/{thread}/files")
    expect(page.get_by_label("As of").locator("option")).to_have_count(2)  # It has caught up.
    arrival = news(page, "/workspace/files?", lambda: api.run(files("a", 1), threadId=thread))
    press(page.get_by_title("m/002.txt"), arrival)
    expect(page.locator(".code .text")).to_have_text(["text 2"])
    expect(page.get_by_title("a/000.txt")).to_be_visible()


def test_the_conversation_opens_at_its_end_follows_and_marks_runs(
    page, visit, api, thread, provider
):
    def ask(message, *replies):
        provider.will(*replies)
        return body(api.post("/v1/runs", {"message": message, "threadId": thread}), 202)

    api.completed(ask("List.", Reply(calls=[("list_files", {})] * 210), Reply("Listed.")))
    visit(f"threads/{thread}/conversation")
    expect(page.get_by_text("Listed.")).to_be_in_viewport()
    api.wait(ask("Fail.", Fault(400, "No such luck.")))
    expect(page.locator(".outcome .problem")).to_contain_text("No such luck.")
    expect(page.locator(".outcome .problem")).to_be_in_viewport()

    hold = threading.Event()
    held = ask("Wait.", Reply("Never seen.", hold=hold))
    expect(page.locator(".outcome .status")).to_have_text(["failed", "running"])
    exchange = page.locator(".exchange").nth(100)
    press(exchange.locator("summary"), news(page, "/messages", lambda: api.cancel(held)))
    hold.set()
    expect(page.locator(".outcome .status")).to_have_text(["failed", "cancelled"])
    place = Place(exchange.locator(".value"), exchange.locator("summary"))
    last = api.completed(ask("Again.", Reply("Done.")))
    expect(page.get_by_text("Done.")).to_be_attached()
    place.assert_kept()

    visit(f"threads/{api.thread(forkFrom=last['runId'])}/conversation")
    expect(page.locator("h1")).not_to_have_text(thread)
    expect(page.locator(".outcome .status")).to_have_text(["failed", "cancelled"])
