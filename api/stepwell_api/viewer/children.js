// A workflow's children, as a tree. Each level is a page, and is read only while it is open.

import { get, ofRun } from "./api.js";
import { childLabel } from "./child-label.js";
import { showError } from "./controls.js";
import { h, keyed, redraw } from "./dom.js";
import { icon } from "./icons.js";
import { elapsed, empty, href } from "./parts.js";
import { outcome, statusFilter } from "./runs.js";
import { PAGE, pager } from "./tables.js";
import { runStatus } from "./waiting.js";

const FEW = 10;

export async function children(view, id) {
  const { signal, query, memory } = view;
  if (!memory.has("levels")) memory.set("levels", new Map([[id, null]]));
  /** The open ones by their parent's ID, each null until it is read. */
  const levels = memory.get("levels");

  /** Those that need a person come first, however far down the list they are. */
  async function load(parentId) {
    const { status, cursor, limit } = parentId === id ? { ...query, limit: PAGE } : { limit: FEW };
    const list = (wanted) => get("runs", { parentId, ...wanted }, signal);
    const pressing = (wanted) => (status || cursor ? { runs: [] } : list({ ...wanted, limit: FEW }));
    const [failed, asking, page] = await Promise.all([
      pressing({ status: "failed" }), pressing({ waitingFor: "approval" }), list({ status, cursor, limit }),
    ]);
    const runs = [...new Map([failed, asking, page].flatMap((each) => each.runs).map((run) => [run.runId, run])).values()];
    if (levels.has(parentId)) levels.set(parentId, { runs, nextCursor: page.nextCursor, moreFailed: !!failed.nextCursor });
  }

  async function loadOpen(parentId) {
    await load(parentId);
    const open = levels.get(parentId)?.runs.filter(({ runId }) => levels.has(runId)) ?? [];
    await Promise.all(open.map(({ runId }) => loadOpen(runId)));
  }
  await loadOpen(id);

  function toggle(runId) {
    if (levels.delete(runId)) return;
    levels.set(runId, null);
    loadOpen(runId).then(redraw, (error) => signal.aborted || showError(error));
  }

  function row(run) {
    const isOpen = levels.has(run.runId);
    return keyed(run.runId, h("li",
      h("div.child",
        run.kind === "workflow"
          ? h("button.twist", { "aria-label": "Its children", "aria-expanded": `${isOpen}`, onclick: () => toggle(run.runId) }, icon("open"))
          : h("span.twist"),
        h("span.state", runStatus(run)), childLabel(run.runId), h("span.brief", outcome(run)),
        h("span.took", elapsed(run.startedAt, run.endedAt))),
      isOpen && level(run.runId)));
  }

  function level(parentId) {
    const { runs, nextCursor, moreFailed } = levels.get(parentId) ?? {};
    const link = (text, status) => h("li.aside", h("a", { href: href(`${ofRun(parentId)}/children`, { status }) }, text));
    return h("ul.family",
      !runs ? h("li.aside", "Loading…") : !runs.length && h("li.aside", "It has no children."),
      runs && [runs.slice(0, FEW).map(row), moreFailed && link("More have failed. See all that have", "failed"), runs.slice(FEW).map(row)],
      parentId !== id && nextCursor && link("See all its children"));
  }

  function describe() {
    const { runs, nextCursor } = levels.get(id);
    return h("section",
      h("div.toolbar", statusFilter(view),
        h("p.muted", query.status || query.cursor ? "Newest first." : "Those that failed or need an approval come first, then the newest.")),
      runs.length ? h("div.card", level(id)) : empty(query.status ? `No child is ${query.status}` : "No children", h("p", "A workflow starts them with spawn, map or agent.")),
      pager(view, nextCursor));
  }
  return { describe, refresh: () => loadOpen(id) };
}
