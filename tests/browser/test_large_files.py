"""Large files, downloads and the executable bit."""

import io
import random
import re
import zipfile

from PIL import Image
from playwright.sync_api import expect

from tests.browser.actions import button
from tests.support.api import body
from tests.support.steps import KIB, MIB, call, file, write, write_all

LINE = "€" * 333 + "\n"  # A thousand bytes, so that the preview ends within a character.


def uploaded(api, path, data):
    return {
        "path": path,
        "uploadId": body(api.http.post("/v1/uploads", content=data), 201)["uploadId"],
    }


def ranges_asked(page):
    """The `Range` of each request for a file's bytes, from now on."""
    asked = []
    page.on("request", lambda r: "/exports" in r.url and asked.append(r.headers.get("range")))
    return asked


def change(page, path):
    return page.locator(".change", has=page.get_by_text(path, exact=True))


def test_a_large_file_is_fetched_whole_only_on_request(page, visit, api, thread):
    photo = io.BytesIO()
    Image.new("RGB", (1300, 1100), "teal").save(photo, "BMP")
    contents = {
        "log.txt": (LINE * 1100).encode(),
        "one-line.txt": "€".encode() * 400_000,
        "photo.bmp": photo.getvalue(),
        "zeros.bin": bytes(2 * MIB),
    }
    files = [uploaded(api, path, data) for path, data in contents.items()]
    files[2]["mimeType"] = "image/bmp"
    run = api.run(write_all(files), threadId=thread)["runId"]
    asked = ranges_asked(page)

    visit(f"runs/{run}?step=1")
    expect(page.locator(".inputs p").first).to_contain_text(f"uploadId: {files[0]['uploadId']}")
    expect(page.locator(".chip").last).to_contain_text("v1 · 2.0 MiB")
    visit(f"runs/{run}/changes")
    expect(change(page, "log.txt")).to_contain_text("too large to diff: v1 has 1.0 MiB")
    expect(change(page, "one-line.txt")).to_contain_text("too large to diff")
    expect(change(page, "photo.bmp")).to_contain_text("It has 4.1 MiB")
    expect(change(page, "zeros.bin")).to_contain_text("not UTF-8 text")

    visit(f"threads/{thread}/files?path=one-line.txt")
    expect(page.locator(".partial")).to_contain_text("of 1.1 MiB: it ends within line 1.")
    page.get_by_title("zeros.bin").click()
    expect(page.locator(".pane")).to_contain_text("No preview")
    page.get_by_title("log.txt").click()
    expect(page.locator(".partial")).to_contain_text("The first 255.9 KiB of 1.0 MiB: 262 lines.")
    expect(page.locator(".line")).to_have_count(262)
    expect(page.locator(".line").last).to_have_text(LINE)
    assert set(asked) == {f"bytes=0-{64 * KIB - 1}", f"bytes=0-{256 * KIB - 1}"}

    button(page, "Show all").click()
    expect(page.locator(".partial")).to_have_count(0)
    expect(page.locator(".line").nth(262)).to_have_text(LINE)
    api.run(write_all([uploaded(api, "log.txt", contents["log.txt"] * 2)]), threadId=thread)
    expect(page.locator(".partial")).to_contain_text("of 2.1 MiB")
    page.get_by_title("photo.bmp").click()
    button(page, "Show it").click()
    expect(page.locator("figcaption")).to_contain_text("1300")
    assert asked.count(None) == 2

    sizes = "import('/viewer/format.js').then((f) => [2 ** 30 - 1, 4.5 * 2 ** 30].map(f.size))"
    assert page.evaluate(sizes) == ["1.0 GiB", "4.5 GiB"]


def test_the_read_token_downloads_by_a_link_that_does_not_hold_it(page, api):
    data, path = random.Random(1).randbytes(2 * MIB), "d/50% a+é.bin"
    run = api.run(write_all([uploaded(api, path, data)]), write("page.html", "<script>1</script>"))
    page.add_init_script("sessionStorage.setItem('stepwell.token', 'read-secret')")
    page.goto(f"/#/runs/{run['runId']}/files")

    def download(label):
        with page.expect_download() as started:
            button(page, label).click()
        assert re.fullmatch(r"http://.*[?&]access_token=swl\.[\w.-]+", started.value.url)
        assert "secret" not in started.value.url
        return started.value

    page.get_by_title(path).click()
    saved = download("Download")
    assert (saved.suggested_filename, saved.path().read_bytes()) == ("50% a+é.bin", data)
    with zipfile.ZipFile(download("Download zip").path()) as archive:
        assert archive.read(path) == data
    page.get_by_title("page.html").click()
    expect(page.locator(".line")).to_have_count(1)
    assert download("Download").path().read_text() == "<script>1</script>"
    page.goto(f"/#/runs/{run['runId']}/changes")
    assert b"\nGIT binary patch\n" in download("Download patch").path().read_bytes()

    expect(button(page, "Download patch")).not_to_have_attribute("aria-busy", "true")
    page.evaluate("sessionStorage.setItem('stepwell.token', 'revoked')")
    button(page, "Download patch").click()
    expect(page.locator("#toast")).to_contain_text("auth.required")


def test_modes_and_binary_files_in_an_approval_and_in_changes(page, visit, api, thread):
    api.run(write("a.sh", "same\n"), write("b.bin", b"\0"), threadId=thread)
    run = api.submit(call("install"), threadId=thread)
    visit(f"approvals?threadId={thread}")

    def assert_modes():
        expect(change(page, "a.sh").locator(".mode")).to_have_text("It became executable.")
        expect(change(page, "a.sh").locator(".line")).to_have_count(0)
        expect(change(page, "c.sh").locator(".mode")).to_have_text("It is executable.")
        expect(change(page, "c.sh").locator(".added")).to_have_text("new")
        expect(page.locator(".mode")).to_have_count(2)

    assert_modes()
    expect(change(page, "b.bin")).to_contain_text("It had 1 B, and now has 2.0 KiB.")
    for path in ("d.bin", "e.txt"):
        change(page, path).locator("summary").click()
    expect(change(page, "d.bin")).to_contain_text("It has 2.0 MiB.")
    button(page, "Read up to 16.0 MiB").click()
    expect(change(page, "e.txt").locator(".added")).to_have_text("past the start")
    button(page, "Approve").click()
    api.completed(run)

    visit(f"runs/{run['runId']}/changes")
    assert_modes()
    expect(change(page, "b.bin")).to_contain_text("v1 has 1 B, and v2 has 2.0 KiB.")
    api.run(write_all([file("a.sh", "other\n") | {"executable": False}]), threadId=thread)
    visit(f"threads/{thread}/files?path=a.sh&from=2")
    expect(page.locator(".pane .mode")).to_have_text("It is no longer executable.")
    expect(page.locator(".rows a", has=page.get_by_label("executable"))).to_have_text("c.sh+xv1")
    page.get_by_label("To", exact=True).select_option("2")
    expect(page.locator(".pane header")).to_contain_text("· executable ·")
