"""Workflows in the viewer: their waits, their children, and approvals."""

from playwright.sync_api import expect

from tests.browser.actions import PHONE, button, link, press, wait_until_live
from tests.support.api import body, pick
from tests.support.steps import call, write
from tests.support.waiting import wait_for

MARKUP = "<img src=x onerror=alert(1)>"


def start(api, workflow, thread=None, **arguments):
    request = {"workflow": workflow, "arguments": arguments, "threadId": thread}
    return body(api.post("/v1/runs", request), 202)


def signal(api, run, name, payload=None):
    sent = api.post(f"/v1/runs/{run['runId']}/signals", {"name": name, "payload": payload})
    assert sent.status_code == 202


def pending(api, thread):
    def listed():
        return body(api.get("/v1/approvals", threadId=thread))["approvals"]

    return wait_for(listed, "an approval")[0]


def decide(api, approval, decision, **more):
    body(api.post(f"/v1/approvals/{approval['id']}", {"decision": decision, **more}))


def test_a_workflow_is_followed_through_its_waits_a_rejection_and_a_resume(
    page, visit, api, thread
):
    run = start(api, "errand", thread, question=MARKUP)
    visit(f"threads/{thread}")
    expect(page.locator(".run-kind")).to_have_text("errand")
    expect(page.locator(".wait")).to_have_text("Waiting for the signal note")
    link(page, run["runId"]).click()
    expect(page.locator(".title")).to_contain_text("errandwaiting")
    rows = page.locator(".step summary strong")
    expect(rows).to_have_text(["Slept", "Waiting for the signal note"])
    signal(api, run, "note", MARKUP)
    expect(rows).to_have_text(["Slept", "Signal note", "Approval", "tidy"])
    expect(page.locator(".step .brief").nth(2)).to_have_text(MARKUP)

    link(page, "Review and decide").click()
    expect(page.locator(".approval h2")).to_have_text(MARKUP)
    page.get_by_label("Message").fill(MARKUP)
    page.get_by_label("Your name").fill("the clerk")
    button(page, "Reject").click()
    expect(page.locator(".verdict")).to_contain_text(f"Rejected by the clerk · just now{MARKUP}")
    expect(page.locator(".decision")).to_be_hidden()
    link(page, run["runId"]).click()
    expect(page.locator(".asked")).to_have_text("rejected")
    press(page.get_by_role("link", name="Failed at step"))
    expect(page.locator(".step[data-state=failed] .problem")).to_contain_text("Not today.")
    expect(page.locator(".wait-notice, main img")).to_have_count(0)
    button(page, "Resume run").click()
    expect(rows).to_have_text(["Slept", "Signal note", "Approval", "tidy", "Workflow", "Workflow"])


def test_many_children_are_a_few_rows_and_a_paged_tree(page, visit, api):
    run = start(api, "cabinet", size=60)
    page.set_viewport_size(PHONE)
    visit(f"runs/{run['runId']}")
    link(page, "its children").click()
    expect(page.locator(".child")).to_contain_text(["drawer size: 60Waiting for the signal open"])
    button(page, "Its children").click()
    expect(page.get_by_text("It has no children.")).to_be_visible()
    (drawer,) = body(api.get("/v1/runs", parentId=run["runId"]))["runs"]
    signal(api, drawer, "open")

    expect(page.locator(".title .status")).to_have_text("completed")
    below = page.locator(".family .family .child")
    expect(below).to_have_count(11)
    expect(below.first).to_contain_text("failedsheet number: 3Sheet 3 is torn.")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    link(page, "See all its children").click()
    expect(page.locator(".child")).to_have_count(51)
    link(page, "Older →").click()
    expect(page.locator(".child")).to_have_count(10)
    link(page, "failed").click()
    expect(page.locator(".child")).to_have_count(1)
    link(page, "sheet number: 3").click()
    expect(page.locator(".failure")).to_contain_text("its parent has ended")
    expect(button(page, "Resume run")).to_have_count(0)
    page.locator(".facts").get_by_role("link", name="drawer").click()
    expect(page.locator(".step summary strong")).to_have_text(
        ["Signal open", "Started 60 children", "Merged 59 children"]
    )

    visit("runs?kind=workflow")
    expect(page.locator(".row-link").first).to_have_text(run["runId"])
    page.get_by_label("Children").select_option("shown")
    expect(page.locator(".row-link").first).to_have_text(drawer["runId"])


def test_a_call_is_approved_with_other_arguments(page, visit, api, thread):
    visit(f"approvals?threadId={thread}")
    wait_until_live(page)
    run = api.submit(call("pay", to=MARKUP, cents=5), threadId=thread)
    expect(page.locator(".approval .value dd")).to_have_text([MARKUP, "5"])
    button(page, "Change the arguments").click()
    for typed, refusal in ("{", "are not JSON"), ("[]", "must be a JSON object"):
        page.get_by_label("as JSON").fill(typed)
        button(page, "Approve with changes").click()
        expect(page.locator(".decision .problem")).to_contain_text(refusal)
    page.get_by_label("as JSON").fill(f'{{"to": "the baker", "cents": {2**62 + 1}}}')
    page.get_by_label("Message").fill("More.")
    button(page, "Approve with changes").click()
    assert api.completed(run)["output"] == f"paid {2**62 + 1} to the baker"
    (decided,) = api.payloads(run, "approval.decided")
    assert pick(decided, "status", "message") == ("approved", "More.")


def test_a_diff_is_shown_and_a_decision_elsewhere_keeps_the_message(page, visit, api, thread):
    lookalike = "x\rdiff --git a/z.md b/z.md"
    files = {'a "b".md': f"same\n{MARKUP}\n{lookalike}\n", "z.md": "last\n"}
    api.submit(write('a "b".md', "same\nold\n"), call("rewrite", files=files), threadId=thread)
    visit(f"approvals?threadId={thread}")
    expect(page.locator(".change .path")).to_have_text(['a "b".md', "seal.bin", "z.md"])
    expect(page.locator(".removed")).to_have_text(["old"])
    expect(page.locator(".added")).to_have_text([MARKUP, lookalike.replace("\r", "CR"), "last"])
    expect(page.locator(".change").nth(1)).to_contain_text("binary")
    expect(button(page, "Change the arguments")).to_have_count(0)

    page.get_by_label("Message").fill("I was about to")
    page.evaluate("document.activeElement.blur(), scrollTo(0, 0)")  # Only the message holds it now.
    decide(api, pending(api, thread), "reject", message="Too late.")
    expect(page.locator(".verdict")).to_contain_text("Too late.")
    expect(page.get_by_label("Message")).to_have_value("I was about to")
    expect(button(page, "Approve")).to_have_count(0)
    button(page, "Discard it").click()
    expect(page.locator(".decision")).to_be_hidden()


def test_tokens_that_only_read_see_approvals_and_children_and_get_no_buttons(page, api, thread):
    run = start(api, "purchase", thread)
    approval = pending(api, thread)
    for token in "read-secret", body(api.post(f"/v1/threads/{thread}/tokens", {}))["token"]:
        page.goto("/#/approvals")
        if token != "read-secret":
            button(page, "Sign out").click()
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator(".approval").first).to_contain_text("the baker")
        expect(page.locator(".approval :is(button, textarea)")).to_have_count(0)

    link(page, approval["runId"]).click()
    expect(page.locator(".asked")).to_have_text("needs approval")
    wait_until_live(page)
    with page.expect_response("**/v1/events/stream?*") as stream:  # The child's own has ended.
        decide(api, approval, "approve")
    assert stream.value.ok
    expect(page.locator(".step").last).to_contain_text("Outputpaid 5 to the baker")
    api.completed(run)
    page.locator(".crumbs").get_by_role("link", name="purchase").click()
    expect(page.locator(".child .status")).to_have_text("completed")
    with page.expect_response("**/v1/runs?parentId=*"):
        button(page, "Refresh").click()
