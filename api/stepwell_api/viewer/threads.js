// The list of threads.

import { get, ofThread } from "./api.js";
import { fill, h } from "./dom.js";
import { onChange, pause, persist, showConnection } from "./live.js";
import { empty, href, tags, when } from "./parts.js";
import { PAGE, filterForm, pager, table } from "./tables.js";

export async function threadsView(view) {
  const results = h("div");
  const draw = onChange(({ threads, nextCursor }) =>
    fill(results, threads.length ? threadTable(threads) : nothing(view, nextCursor), pager(view, nextCursor)));
  const refresh = async () => {
    draw(await load(view));
    showConnection("Live");
  };
  await refresh();
  // Making a thread is not an event, so this list has to ask.
  pause(2000).then(() => persist(view, refresh, 2000));
  view.title("Threads");
  view.root.append(h("header.heading", h("h1", "Threads")),
    h("div.toolbar", h("p.muted", "Each thread is a workspace and a line of runs."),
      filterForm(view, [{ name: "find", placeholder: "ID or metadata" }])),
    results);
}

/** The API has no filter for threads, so a search sifts a thousand at a time. */
async function load({ query, signal }) {
  const page = await get("threads", { cursor: query.cursor, limit: query.find ? 1000 : PAGE }, signal);
  const text = ({ id, metadata }) => `${id} ${JSON.stringify(Object.entries(metadata ?? {}))}`.toLowerCase();
  return { ...page, threads: page.threads.filter((each) => text(each).includes(query.find?.toLowerCase() ?? "")) };
}

function threadTable(threads) {
  const row = ({ id, metadata, createdAt }) =>
    h("tr",
      h("td.id", h("a.row-link", { href: href(ofThread(id)) }, id)),
      h("td.wide", tags(metadata, 4)),
      h("td.end.thread", h("a", { href: href(`${ofThread(id)}/files`) }, "Files")),
      h("td.end.muted", when(createdAt)));
  return table({ id: "Thread", wide: "Metadata", "end.thread": "Workspace", end: "Created" }, threads.map(row));
}

function nothing({ query }, more) {
  if (more) return empty("No match among these threads", h("p", "Go on to the older ones to search further."));
  if (query.find || query.cursor) {
    return empty("No threads match", h("p", h("a", { href: "#/threads" }, "Clear the filter"), " to see them all."));
  }
  return empty("No threads yet", h("p", "Make one, and its runs share their files."),
    h("pre", `curl ${new URL("v1/threads", location.href)} --json '{"id": "notes"}'`));
}
