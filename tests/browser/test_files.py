"""Finding, opening and comparing files."""

import re
import unicodedata

from playwright.sync_api import expect

from tests.browser.actions import is_cut, link, press, wait_until_live
from tests.support.api import body
from tests.support.providers import Reply
from tests.support.steps import call, file, write, write_all
from tests.support.waiting import wait_for

DEEP = "src/main/java/com/example/platform/storefront/widgets"


def test_finding_a_file_among_deep_paths(page, visit, api):
    names = [f"{DEEP}/Widget{number}.java" for number in (12, 120, 121)]
    paths = [*names, f"{DEEP}/AWidget12.java", "café.md"]
    run = api.run(write_all(file(path, path) for path in paths))
    visit(f"runs/{run['runId']}/files")
    search = page.get_by_label("Find a file")
    search.fill("widget12")
    rows = page.locator(".matches .name")
    expect(rows).to_have_count(4)
    firsts = [text.splitlines()[0] for text in rows.all_inner_texts()]
    assert firsts == ["Widget12.java", "AWidget12.java", "Widget120.java", "Widget121.java"]
    assert not any(is_cut(row) for row in rows.all())
    search.press("Enter")
    expect(page.locator(".code .text")).to_have_text(names[0])
    search.fill(unicodedata.normalize("NFD", "Café"))
    search.press("Enter")
    expect(page.locator(".code .text")).to_have_text("café.md")


def test_another_file_opens_at_its_first_line_after_a_sign_of_loading(page, visit, api):
    run = api.run(*(write(f"{name}.txt", f"{name}\n" * 500) for name in ("one", "two")))
    visit(f"runs/{run['runId']}/files?path=one.txt")
    page.locator(".line").nth(400).scroll_into_view_if_needed()
    slow = []
    page.route("**/exports?path=two.txt*", lambda route: slow.append(route))
    press(page.get_by_title("two.txt"))
    expect(page.locator(".pane h2")).to_have_text("two.txt")
    wait_for(lambda: page.evaluate("1") and slow, "the request for the file")
    expect(page.locator(".pane .loading")).to_be_in_viewport()
    expect(page.locator(".line")).to_have_count(0)
    slow[0].continue_()
    expect(page.locator(".line").first).to_have_text("two")
    expect(page.locator(".line").first).to_be_in_viewport()


def test_as_of_is_live_names_its_runs_and_keeps_the_diff(page, visit, api, thread, provider):
    api.run(write("a.md", "one\n"), threadId=thread)
    second = api.run(write("a.md", "two\n"), threadId=thread)
    visit(f"runs/{second['runId']}/files?path=a.md")
    wait_until_live(page)
    provider.will(Reply(calls=[("write_file", {"path": "a.md", "content": "three\n"})]), Reply("."))
    api.completed(body(api.post("/v1/runs", {"message": "Count on.", "threadId": thread}), 202))
    api.failure(call("explode"), threadId=thread)
    labels = ["Now", "#4 · failed · .*gasket", "#3 · completed · Count on.", "#2 · c", "#1 · c"]
    chooser = page.get_by_label("As of")
    expect(chooser.locator("option")).to_have_text([re.compile(f"^{each}") for each in labels])
    expect(chooser).to_have_value(second["runId"])

    press(link(page, "Diff"))
    expect(page.locator(".added")).to_have_text("two")
    chooser.select_option("Now")
    expect(page.locator("h1")).to_have_text(thread)
    expect(page.locator(".removed, .added")).to_have_text(["one", "two"])
    chooser.select_option(index=4)
    expect(page.locator(".missing")).to_contain_text("no version 2")
    expect(page.locator(".removed, .added")).to_have_text(["one"])


def test_a_diff_link_shows_the_same_diff_after_another_write(page, visit, api, thread):
    api.run(write("a.md", "one\n"), write("a.md", "two\n"), threadId=thread)
    visit(f"threads/{thread}/files?path=a.md")
    shared = link(page, "Diff").get_attribute("href")
    api.run(write("a.md", "three\n"), threadId=thread)
    expect(page.locator(".code .text")).to_have_text("three")
    page.goto(f"/{shared}")
    expect(page.locator(".removed, .added")).to_have_text(["one", "two"])
    visit(f"threads/{thread}/files?path=a.md&from=1")
    expect(page).to_have_url(re.compile("from=1&version=3$"))


def test_every_change_is_marked_or_named(page, visit, api, thread):
    long, binary = "x" * 5000, "application/octet-stream"
    pairs = {
        "bom.txt": ("a\n", "\ufeffa\n"),
        "emoji.txt": ("so 😀\n", "so 😁\n"),
        "ends.txt": ("a\r\nb\r\n", "a\nb\n"),
        "long.txt": (f"{long}old{long}\n", f"first\n{long}new{long}\n"),
    }
    before = [file(path, old) for path, (old, _) in pairs.items()]
    after = [file(path, new) for path, (_, new) in pairs.items()]
    before += [file("gone.txt", ""), file("typed.txt", "a"), file("raw.dat", "a", binary)]
    after += [file("empty.txt", ""), file("typed.txt", "a", "text/csv")]
    after += [file("raw.dat", "b", binary)]
    api.run(write_all(before), threadId=thread)
    deletion = {"type": "artifact.delete", "paths": ["gone.txt"]}
    visit(f"runs/{api.run(write_all(after), deletion, threadId=thread)['runId']}/changes")

    def change(path):
        return page.locator(".change", has=page.get_by_text(path, exact=True))

    expect(change("bom.txt").locator(".added mark")).to_have_text("BOM")
    expect(change("emoji.txt").locator("mark")).to_have_text(["😀", "😁"])
    expect(change("ends.txt").locator(".removed mark")).to_have_text(["CR", "CR"])
    expect(change("long.txt").locator("mark")).to_have_text(["old", "new"])
    assert len(change("long.txt").locator(".removed").inner_text()) < 500
    expect(change("empty.txt")).to_contain_text("An empty file was added.")
    expect(change("gone.txt")).to_contain_text("An empty file was deleted.")
    expect(change("typed.txt")).to_contain_text("from text/plain to text/csv")
    expect(change("raw.dat")).to_contain_text(f"holds text, but was stored as binary ({binary})")


def test_an_svg_with_only_a_view_box_is_drawn_large(page, visit, api):
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 40 20"><path d="M0 0H40V20H0"/></svg>'
    )
    visit(f"runs/{api.run(write('a.svg', svg))['runId']}/files?path=a.svg")
    expect(page.locator("figcaption")).to_have_text("40 \N{MULTIPLICATION SIGN} 20")
    box = page.locator("canvas").bounding_box()
    assert (box["width"], box["height"]) == (720, 360)
    corner = "c => c.getContext('2d').getImageData(c.width - 2, c.height - 2, 1, 1).data[3]"
    assert page.locator("canvas").evaluate(corner) == 255
