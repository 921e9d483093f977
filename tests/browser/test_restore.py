"""A page that stays open while the store is restored."""

import shutil

from playwright.sync_api import expect

from stepwell_store.admin import backup
from tests.browser.actions import wait_until_live
from tests.support.steps import write


def test_an_open_run_drops_the_events_that_a_restore_undid(page, visit, site, api, probe, tmp_path):
    run = api.submit(
        probe.step("first", hold=True), write("a.md", "a"), probe.step("last", hold=True)
    )
    probe.wait_for("first")
    backup.back_up(site.db, tmp_path / "copy.db")
    visit(f"runs/{run['runId']}")
    wait_until_live(page)
    api.cancel(run)
    expect(page.locator(".timeline")).to_contain_text("ancelled")

    site.kill("serve")
    shutil.rmtree(site.db.parent)
    site.db.parent.mkdir()
    shutil.copy(tmp_path / "copy.db", site.db)
    probe.release()
    site.start()
    api.completed(run)

    expect(page.locator(".timeline")).to_contain_text("1 retry")
    expect(page.locator(".timeline")).not_to_contain_text("ancelled")
