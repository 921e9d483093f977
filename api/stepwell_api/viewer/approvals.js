// The inbox of approvals, and the page of one.

import { absent, get, ofApproval } from "./api.js";
import { approvalCard } from "./approval.js";
import { hasDraft } from "./decision.js";
import { h, keyed, redraw } from "./dom.js";
import { APPROVAL_CHANGES, feed, watch } from "./live.js";
import { childrenNote, empty, href, segments } from "./parts.js";
import { Listing, filterForm } from "./tables.js";
import { filteredHeading } from "./tenant.js";

const STATUSES = ["pending", "approved", "rejected", "expired", "cancelled", "all"];
const PAGE = 20;

export async function approvalsView(view) {
  const { access, signal, query: { status = "pending", runId, cursor } } = view;
  const threadId = access.threadId ?? view.query.threadId;
  const tenant = access.threadId ? null : view.query.tenant;
  const listing = new Listing(view, (approval) => approval.id, (approval) => hasDraft(approval.id));

  async function refresh() {
    const page = await get("approvals", { status, runId, threadId, tenant, cursor, limit: PAGE }, signal).catch(absent);
    listing.set(page?.approvals ?? [], page?.nextCursor);
    const stale = listing.leftBehind.filter((approval) => approval.status === "pending");
    // One that is gone was deleted with its run.
    const again = async (old) => (await get(ofApproval(old.id), {}, signal).catch(absent)) ?? { ...old, status: "cancelled" };
    listing.update(await Promise.all(stale.map(again)));
  }
  await refresh();
  const ask = watch(view, () => feed(APPROVAL_CHANGES, access.threadId), refresh);

  const link = (name) => [name, href(view.path, { ...view.query, status: name === "pending" ? null : name, cursor: null }), name === status];
  const card = (approval) => keyed(approval.id, approvalCard(approval, access, (decided) => listing.update([decided])));
  view.title("Approvals");
  return () => [
    filteredHeading(view, "Approvals"),
    h("div.toolbar", segments("Status", STATUSES.map(link)),
      filterForm(view, [{ name: "runId", placeholder: "Run ID" }, !access.threadId && { name: "threadId", placeholder: "Thread ID" }])),
    childrenNote(view, ask),
    listing.describeWith((approvals) => h("div.approvals", approvals.map(card)), () => nothing(view)),
  ];
}

const nothing = ({ path, query }) =>
  Object.values(query).some((each) => each !== "pending")
    ? empty("No approvals match", h("p", h("a", { href: href(path, { status: "all", tenant: null }) }, "Clear the filters"), " to see them all."))
    : empty("Nothing waits for a decision", h("p", "When a run asks for an approval, it appears here."));

export async function approvalView(view, id) {
  let approval;
  const refresh = async () => (approval = await get(ofApproval(id), {}, view.signal));
  await refresh();
  const ask = watch(view, () => feed(APPROVAL_CHANGES, view.access.threadId), refresh);
  function onDecided(decided) {
    approval = decided;
    redraw();
  }
  view.title("Approval");
  return () => [
    h("header.heading", h("p.crumbs", h("a", { href: href("approvals") }, "Approvals")), h("div.title", h("h1.mono", id))),
    approval.status === "pending" && childrenNote(view, ask),
    approvalCard(approval, view.access, onDecided),
  ];
}
