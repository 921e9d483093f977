// The list of threads.

import { absent, get, ofThread } from "./api.js";
import { h } from "./dom.js";
import { folded } from "./format.js";
import { keepAsking } from "./live.js";
import { empty, href, tags, when } from "./parts.js";
import { Listing, PAGE, SIFTED_PAGE, filterForm, metadataFilter } from "./tables.js";
import { filteredHeading, tenantTag } from "./tenant.js";

const COLUMNS = { id: "Thread", wide: "Metadata", "end.thread": "Workspace", end: "Created" };

export async function threadsView(view) {
  const listing = new Listing(view, (thread) => thread.id);
  async function refresh() {
    const { threads, nextCursor } = await load(view);
    listing.set(threads, nextCursor);
  }
  await refresh();
  keepAsking(view, refresh);
  view.title("Threads");
  return () => [
    filteredHeading(view, "Threads"),
    h("div.toolbar", h("p.muted", "Each thread is a workspace and a line of runs."),
      filterForm(view, [{ name: "find", placeholder: "ID, text or key=value" }])),
    listing.describe(COLUMNS, (thread) => row(view, thread), (more) => nothing(view, more)),
  ];
}

async function load({ query: { find, tenant, cursor }, signal }) {
  const filter = metadataFilter(find);
  if (!find) return get("threads", { tenant, cursor, limit: PAGE }, signal);
  if (filter) {
    const page = await get("threads", { tenant, cursor, limit: PAGE, ...filter }, signal);
    // An ID may have an equals sign too.
    const named = !page.threads.length && !find.includes("/") && (await get(ofThread(find), {}, signal).catch(absent));
    return named && (!tenant || named.tenant === tenant) ? { threads: [named] } : page;
  }
  const page = await get("threads", { tenant, cursor, limit: SIFTED_PAGE }, signal);
  const text = ({ id, metadata }) => folded(`${id} ${JSON.stringify(Object.entries(metadata ?? {}))}`);
  return { ...page, threads: page.threads.filter((each) => text(each).includes(folded(find))) };
}

const row = (view, { id, tenant, metadata, createdAt }) =>
  h("tr",
    h("td.id", h("a.row-link", { href: href(ofThread(id)), title: id }, id)),
    h("td.wide", tenantTag(view, { tenant }), tags(metadata, 4)),
    h("td.end.thread", h("a", { href: href(`${ofThread(id)}/files`) }, "Files")),
    h("td.end.muted", when(createdAt)));

function nothing({ query, access }, more) {
  if (more) return empty("No match among these threads", h("p", "Go on to the older ones to search further."));
  if (query.find || query.tenant || query.cursor) {
    return empty("No threads match", h("p", h("a", { href: href("threads", { tenant: null }) }, "Clear the filter"), " to see them all."));
  }
  if (!access.mayWrite) return empty("No threads yet", h("p", "They appear here as they are made."));
  return empty("No threads yet", h("p", "Make one, and its runs share their files."),
    h("pre", `curl ${new URL("v1/threads", location.href)} --json '{"id": "notes"}'`));
}
