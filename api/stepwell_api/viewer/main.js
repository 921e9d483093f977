// The page: chooses a view by the URL's fragment, and shows what goes wrong in one.

import { get, ofThread, token } from "./api.js";
import { approvalView, approvalsView } from "./approvals.js";
import { drafts } from "./decision.js";
import { afterDraw, h, keyed, mount, redraw } from "./dom.js";
import { frame } from "./frame.js";
import { overviewView } from "./overview.js";
import { carryTenant, empty, href, problem } from "./parts.js";
import { enter, historyEntry } from "./place.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { scheduleView, schedulesView } from "./schedules.js";
import { signIn } from "./sign-in.js";
import { threadView } from "./thread.js";
import { threadsView } from "./threads.js";
import { usageView } from "./usage.js";

// A view loads what it shows, starts to follow it, and gives the function that describes it.
const ROUTES = [
  [/^$/, overviewView],
  [/^runs$/, runsView],
  [/^threads$/, threadsView],
  [/^runs\/([^/]+)(?:\/(children|changes|files))?$/, runView],
  [/^threads\/([^/]+)(?:\/(files|conversation))?$/, threadView],
  [/^approvals$/, approvalsView],
  [/^approvals\/([^/]+)$/, approvalView],
  [/^schedules$/, schedulesView],
  [/^schedules\/([^/]+)$/, scheduleView],
  [/^usage$/, usageView],
];
const NO_PAGE = { status: 404, message: "The viewer has no such page. Check the address." };
const MISSING = {
  "run.not_found": "There is no such run. It may have been deleted.",
  "approval.not_found": "There is no such approval. It may have been deleted with its run.",
  "schedule.not_found": "There is no such schedule. It may have been deleted.",
  "thread.not_found": "There is no such thread. It may have been deleted.",
};
const RUN_FILTERS = ["status", "kind", "waitingFor", "children", "threadId", "metadata", "find", "cursor"];
let access; // What the token allows.
let current; // The view that the URL names.
let shown; // The one on the page, which stays until the next has loaded.
let entry;
let viewCount = 0;

/**
 * What a view is given. `signal` aborts when it is left. A view that sets `onQuery` stays in place
 * when only the query changes, and one that sets `onShown` chooses where it opens.
 */
function newView(path, query, memory) {
  const controller = new AbortController();
  const view = {
    path,
    query,
    memory,
    key: viewCount++,
    signal: controller.signal,
    leave: () => controller.abort(),
    title: (text) => view.signal.aborted || (document.title = `${text} · Stepwell`),
    fail(error) {
      if (view.signal.aborted) return;
      // A restore has undone some of what the view shows.
      if (error.code === "events.cursor_ahead") return reload();
      if (!error.status) reportError(error);
      view.leave();
      view.onShown = null;
      show(view, failure(error));
    },
  };
  return view;
}

function failure(error) {
  if (error.status === 401) {
    access = null;
    return signIn(error, reload);
  }
  const home = access?.threadId ? h("a.button", { href: href(ofThread(access.threadId)) }, "Open its thread") : h("a.button", { href: href("runs") }, "See all runs");
  if (error.status === 403 && access?.threadId) {
    return () => empty("Not open to this token", h("p", `It opens only the thread “${access.threadId}”.`), home);
  }
  const missing = error.status === 404;
  return () =>
    empty(missing ? "Not found" : "This view could not be loaded",
      problem({ code: error.code, message: MISSING[error.code] ?? error.message }),
      h("p.actions", home, !missing && h("button.primary", { onclick: reload }, "Try again")));
}

async function load(view) {
  view.access = access ??= await get("access", {}, view.signal);
  const [pattern, start] = ROUTES.find(([each]) => each.test(view.path)) ?? [];
  if (!start) throw NO_PAGE;
  const [, id, tab] = view.path.match(pattern);
  if (access.threadId && !id && start !== approvalsView) return location.replace(href(ofThread(access.threadId)));
  // Links to `/#/?status=failed` and the like mean the list of runs.
  if (start === overviewView && RUN_FILTERS.some((name) => view.query[name])) return location.replace(href("runs", view.query));
  const describe = await start(view, id && decoded(id), tab);
  if (!view.signal.aborted) show(view, describe, entry.scrollY);
}

function decoded(id) {
  try {
    return decodeURIComponent(id);
  } catch {
    throw NO_PAGE;
  }
}

function content(view) {
  try {
    return keyed(view.key, h("div.view", view.describe()));
  } catch (error) {
    view.fail(error);
  }
}

function show(view, describe, top) {
  shown = Object.assign(view, { describe });
  enter(view.memory);
  afterDraw(() => {
    const main = document.querySelector("main");
    if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
    scrollTo(0, top ?? 0);
    if (top === undefined) view.onShown?.();
  });
  redraw();
}

function navigate() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*?)\/?(?:\?(.*))?$/s);
  const query = Object.fromEntries(new URLSearchParams(search));
  carryTenant(query.tenant);
  if (entry && current === shown) entry.scrollY = scrollY;
  entry = historyEntry();
  if (current === shown && current?.path === path && current.onQuery && !current.signal.aborted) {
    current.query = query;
    current.onQuery();
    const top = entry.scrollY;
    if (top !== undefined) afterDraw(() => scrollTo(0, top));
  } else {
    current?.leave();
    current = newView(path, query, entry.memory ?? new Map());
    load(current).catch(current.fail);
  }
  entry.memory = current.memory;
  redraw();
}

function reload() {
  current.leave();
  access = null;
  navigate();
}

function signOut() {
  token.forget();
  drafts.clear();
  entry.memory = null;
  reload();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
addEventListener("keydown", (event) => {
  const filter = document.querySelector("main input[type=search]");
  if (event.key !== "/" || !filter || event.target.matches("input, textarea")) return;
  event.preventDefault();
  filter.focus();
});
setInterval(redraw, 15_000); // For times such as "2 min ago".
navigate();
mount(document.body, () =>
  frame({ path: current.path, access, signOut },
    h("main", { tabindex: -1, "aria-busy": shown !== current && "true" },
      shown ? content(shown) : h("p.loading", "Loading…"))));
