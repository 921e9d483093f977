"""Each view of the viewer, in a real browser."""

import re
import threading
import zipfile
from urllib.parse import urlencode

from playwright.sync_api import expect

from stepwell.demo.chart import bar_chart
from tests.browser.actions import button, link, press
from tests.support.api import body, refusal
from tests.support.providers import Fault, Reply
from tests.support.steps import call, file, write, write_all

PNG = bar_chart("Sales", [("North", 3), ("South", 2)])
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(3)">'
    '<script>alert(4)</script><rect width="9" height="9" fill="red"/></svg>'
)


def downloaded(page, name):
    with page.expect_download() as download:
        button(page, name).click()
    return download.value.path()


def test_the_static_files_are_a_fixed_list_under_a_strict_policy(api):
    for route in ("/", "/viewer/main.js"):
        headers = api.get(route).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["referrer-policy"] == "no-referrer"
        assert api.http.get(route, headers={"If-None-Match": headers["etag"]}).status_code == 304
    for name in ("absent.js", "..%2Fapp.py", "%2E%2E", "main.js%00"):
        assert refusal(api.get(f"/viewer/{name}")) == (404, "route.not_found")


def test_a_run_is_followed_live_from_the_list_to_its_end(page, visit, api, thread, probe):
    visit(f"runs?threadId={thread}")
    expect(page.get_by_text("No runs match")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("Live")
    script = probe.call("flaky", failures=1), probe.step("slow", hold=True)
    run = api.submit(*script, call("echo", value=2**62 + 1), threadId=thread)
    link(page, run["runId"]).click()

    steps = page.locator(".step")
    expect(steps.nth(1)).to_have_attribute("data-state", "running")
    expect(steps.nth(2)).to_have_attribute("data-state", "pending")
    steps.first.get_by_text("1 retry").click()
    probe.release()

    expect(page.locator(".title .status")).to_have_text("completed")
    expect(steps.last).to_contain_text(f"Output{2**62 + 1}")
    expect(steps.first.locator(".problem").get_by_text("attempt 1 was dropped")).to_be_visible()
    steps.nth(1).get_by_role("link", name="slow.txt").click()
    expect(page.locator(".code .text")).to_have_text("slow")


def test_cancel_and_resume(page, visit, api, probe):
    held = api.submit(probe.call("until_cancelled"))
    visit(f"runs/{held['runId']}")
    expect(page.locator(".step").first).to_have_attribute("data-state", "running")
    press(button(page, "Cancel run"))
    press(button(page, "Keep it"))
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert api.current(held)["status"] == "running"
    press(button(page, "Cancel run"))
    press(button(page, "Cancel it for good"))
    expect(page.locator(".step").first).to_have_attribute("data-state", "cancelled")
    assert api.current(held)["status"] == "cancelled"

    failed = api.failure(probe.call("refuse"))
    visit(f"runs/{failed['runId']}")
    expect(page.locator(".problem")).to_contain_text("billing.declinedThe card was declined.")
    probe.release()
    button(page, "Resume run").click()
    expect(page.locator(".step").last).to_contain_text("Outputaccepted")


def test_a_models_turns_and_conversation(page, visit, api, thread, provider):
    hold = threading.Event()
    provider.will(
        Reply(calls=[("write_file", {"path": "a.md", "content": "one"})]),
        Fault(429, "Slow down.", {"Retry-After": "0"}),
        Reply(MARKUP, hold=hold),
    )
    run = body(api.post("/v1/runs", {"message": "Write it.", "threadId": thread}), 202)
    visit(f"runs/{run['runId']}")
    expect(page.locator(".retries")).to_have_text("1 retry")
    hold.set()
    steps = ["Write it.", "Calls write_file", "path: a.md", MARKUP, f"Output{MARKUP}"]
    expect(page.locator(".step")).to_contain_text(steps)
    link(page, thread).click()
    link(page, "conversation").click()
    expect(page.locator(".message .prose")).to_have_text(["Write it.", MARKUP])


def test_files_images_diffs_and_downloads(page, visit, api, thread):
    first = api.run(write("d/a.md", "same\nold\n"), write("chart.png", PNG), threadId=thread)
    visit(f"threads/{thread}/files")
    page.get_by_title("chart.png").click()
    assert page.get_by_alt_text("chart.png").evaluate("image => image.naturalWidth") > 100
    assert downloaded(page, "Download").read_bytes() == PNG
    with zipfile.ZipFile(downloaded(page, "Download zip")) as archive:
        assert archive.namelist() == ["chart.png", "d/a.md"]

    page.get_by_title("d/a.md").click()
    expect(page.locator(".code .text")).to_have_text(["same", "old"])
    second = api.run(
        write("d/a.md", "same\n++ new\n"), write("chart.png", PNG + b"."), threadId=thread
    )
    expect(page.locator(".code .text")).to_have_text(["same", "++ new"])
    link(page, "Diff").click()
    page.reload()
    expect(page.locator(".removed")).to_have_text("old")
    expect(page.locator(".added .gutter").last).to_have_attribute("data-n", "2")
    page.get_by_label("From").select_option("empty")
    expect(page.locator(".added")).to_have_text(["same", "++ new"])

    page.get_by_label("As of").select_option(first["runId"])
    expect(page.locator(".added")).to_have_text(["same", "old"])
    visit(f"runs/{second['runId']}/changes")
    expect(page.locator(".change summary")).to_have_text(
        ["modifiedchart.pngv1 → v2", "modifiedd/a.mdv1 → v2"]
    )
    expect(page.locator("figcaption strong")).to_have_text(["v1", "v2"])
    expect(page.locator(".added")).to_have_text("++ new")


def test_markup_stays_text(page, visit, api):
    page.on("dialog", lambda dialog: dialogs.append(dialog.message) or dialog.dismiss())
    dialogs, path = [], "<img src=x onerror=alert(0)> #?&%41.html"
    thread = api.thread(metadata={MARKUP: MARKUP})
    script = write(path, MARKUP), write("a.svg", SVG), call("echo", value=MARKUP)
    route = f"runs/{api.run(*script, threadId=thread, metadata={MARKUP: 1})['runId']}"
    opened = f"{route}/files?{urlencode({'path': path})}"
    views = {
        "runs": [MARKUP],
        "threads": [MARKUP],
        route: [path, f"Output{MARKUP}"],
        f"{route}/changes": [path, MARKUP, SVG],
        opened: [path, f"v1{MARKUP}"],
        f"{route}/files?path=a.svg": [SVG],
    }
    for view, texts in views.items():
        visit(view)
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("main :is(img, script, iframe, object, embed, rect)")).to_have_count(0)
    pixel = "canvas => [...canvas.getContext('2d').getImageData(4, 4, 1, 1).data]"
    assert page.locator("canvas").evaluate(pixel) == [255, 0, 0, 255]
    assert dialogs == []


def test_signing_in_with_each_kind_of_token(page, api, thread):
    run = api.failure(call("explode"), threadId=thread)

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    page.goto(f"/#/runs/{run['runId']}")
    sign_in("wrong")
    expect(page.locator(".sign-in .problem")).to_contain_text("not valid")
    sign_in(" read-secret ")
    expect(page.locator(".title .status")).to_have_text("failed")
    expect(button(page, "Resume run")).to_have_count(0)
    elsewhere = f"/#/threads/{api.thread()}"
    page.goto(elsewhere)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("curl")

    button(page, "Sign out").click()
    page.goto("/")
    sign_in(body(api.post(f"/v1/threads/{thread}/tokens", {}))["token"])
    expect(page.locator("h1")).to_have_text(thread)
    press(link(page, run["runId"]))
    expect(page.locator(".title .status")).to_have_text("failed")
    expect(page.locator("a[href='#/runs'], a[href='#/threads'], .steering")).to_have_count(0)
    expect(link(page, "Usage")).to_have_count(0)
    page.goto(elsewhere)
    press(link(page, "Open its thread"))
    expect(page.locator("h1")).to_have_text(thread)

    button(page, "Sign out").click()
    sign_in("full-secret")
    link(page, run["runId"]).click()
    expect(button(page, "Resume run")).to_be_visible()
    assert "secret" not in page.url


def test_lists_are_filtered_and_paged(page, visit, api, thread):
    requests = [{"script": [call("echo")], "metadata": {"batch": thread}}] * 52
    api.submit_batch(requests)
    failed = api.failure(call("explode"), metadata={"batch": thread})
    visit("runs")
    page.get_by_label("Metadata").fill(f"batch = {thread}")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("metadata=batch"))
    expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")
    link(page, "Older →").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    link(page, "failed").click()
    expect(page.locator(".row-link")).to_have_text([failed["runId"]])
    visit(f"threads?find={thread.upper()}-later")
    expect(page.get_by_text("No threads match")).to_be_visible()
    later = api.thread(id=f"{thread}-later")
    expect(page.locator(".row-link")).to_have_text([later])
    visit("runs/absent")
    expect(page.locator(".problem")).to_contain_text("run.not_found")


def test_ten_thousand_files_and_events_make_a_small_page(page, visit, api):
    files = [file(f"many/{number:04}.txt", f"{number}") for number in range(10_000)]
    run = api.run(*(write_all(files[start : start + 80]) for start in range(0, 10_000, 80)))
    visit(f"runs/{run['runId']}?page=2")
    expect(page.locator(".toolbar p")).to_have_text("125 steps · 10,000 file changes")
    expect(page.locator(".ordinal").first).to_have_text("101")
    assert page.locator("*").count() < 2500

    page.set_viewport_size({"width": 360, "height": 700})
    visit(f"runs/{run['runId']}/files?path=many/9998.txt")
    expect(page.locator(".rows [aria-current]")).to_contain_text("9998.txt")
    assert page.locator("*").count() < 2000
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.keyboard.type("/4321")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".code .text")).to_have_text("4321")


def test_the_theme_follows_the_system_until_it_is_switched(page, visit):
    light, dark = "rgb(247, 246, 243)", "rgb(15, 19, 20)"
    page.emulate_media(color_scheme="dark")
    visit("runs")
    expect(page.locator("html")).to_have_css("background-color", dark)
    button(page, "Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", light)


def test_runs_are_found_by_id_and_threads_by_metadata(page, visit, api, thread):
    run_id = api.run(call("echo"))["runId"]
    api.run(call("echo"))
    for typed in (f" {run_id} ", run_id[-8:].upper(), f"{run_id}:1"):
        visit("runs")
        expect(page.locator(".row-link").nth(1)).to_be_visible()
        page.get_by_label("Run ID").fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator(".row-link")).to_have_text([run_id])

    tagged = api.thread(metadata={"owner": thread})
    api.thread(metadata={"owner": f"not {thread}"})
    for typed, found in (f"owner = {thread}", tagged), (f"{thread}=", api.thread(id=f"{thread}=")):
        visit("threads")
        expect(page.locator(".row-link").nth(1)).to_be_visible()
        page.get_by_label("key=value").fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator(".row-link")).to_have_text([found])


def test_values_and_names_read_as_they_are(page, visit, api, thread):
    note = "word " * 100 + "end"
    metadata = {"n": 5, "s": "5", "note": note} | {f"key{n}": n for n in range(12)}
    name = api.thread(id=f"two  {thread}")
    script = call("echo", value={"n": 5, "s": "5", "yes": "true"}), write("two  spaces.md", "")
    run = api.run(*script, threadId=name, metadata=metadata)
    visit(f"runs/{run['runId']}")
    press(button(page, "Show all 503 characters"))
    press(button(page, "Show 3 more"))
    expect(page.locator(".tag")).to_have_count(15)
    assert page.locator(".tag").all_inner_texts()[:3] == ["n 5", 's "5"', f"note {note}"]
    press(page.locator(".step summary").first)
    expect(page.locator(".value").nth(1).locator("dd")).to_have_text(["5", '"5"', '"true"'])

    views = {
        f"runs/{run['runId']}": {".facts a": name, ".chip .name": "two  spaces.md"},
        f"runs/{run['runId']}/changes": {".change .path": "two  spaces.md"},
        f"threads/{name}/files": {"h1": name, ".rows .name": "two  spaces.md"},
        f"runs?threadId={name}": {"td.thread": name},
    }
    for view, texts in views.items():
        visit(view)
        for selector, text in texts.items():
            expect(page.locator(selector)).to_have_text(text)
            assert page.locator(selector).inner_text() == text
