// The page: chooses a view by the URL's fragment, and shows what goes wrong in one.

import { token } from "./api.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { showConnection } from "./live.js";
import { empty, problem, tick } from "./parts.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { signIn } from "./sign-in.js";
import { threadView } from "./thread.js";
import { threadsView } from "./threads.js";

const ROUTES = [
  [/^(?:runs)?$/, runsView],
  [/^threads$/, threadsView],
  [/^runs\/([^/]+)(?:\/(changes|files))?$/, runView],
  [/^threads\/([^/]+)(?:\/(files|conversation))?$/, threadView],
];
const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
let current;

/**
 * What a view is given. `signal` aborts when it is left. A view that sets `onQuery` stays in place
 * when only the query changes.
 */
function newView(path, query) {
  const controller = new AbortController();
  const view = {
    path,
    query,
    root: h("div.view"),
    signal: controller.signal,
    leave: () => controller.abort(),
    title: (text) => view.signal.aborted || (document.title = `${text} · Stepwell`),
    fail(error) {
      if (view.signal.aborted) return;
      view.leave();
      showConnection("");
      fill(main, failure(error));
      main.querySelector("input")?.focus();
    },
  };
  return view;
}

function failure(error) {
  if (error.status === 401 || error.status === 403) return signIn(error, reload);
  const missing = error.status === 404;
  return empty(missing ? "Not found" : "This view could not be loaded", problem(error),
    h("p.actions", h("a.button", { href: "#/runs" }, "See all runs"),
      !missing && h("button.primary", { onclick: reload }, "Try again")));
}

async function draw(view) {
  const [pattern, show] = ROUTES.find(([each]) => each.test(view.path)) ?? [];
  if (!show) throw { status: 404, message: "The viewer has no such page. Check the address." };
  const [, id, tab] = view.path.match(pattern);
  await show(view, id && decodeURIComponent(id), tab);
}

async function navigate() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*?)\/?(?:\?(.*))?$/s);
  const query = Object.fromEntries(new URLSearchParams(search));
  const samePage = current?.path === path;
  if (samePage && current.onQuery && !current.signal.aborted) {
    current.query = query;
    return current.onQuery();
  }
  current?.leave();
  const view = (current = newView(path, query));
  markSection(path.startsWith("threads") ? "#/threads" : "#/runs");
  signOut.hidden = !token.get();
  showConnection("");
  main.ariaBusy = "true";
  await draw(view).catch(view.fail);
  if (view === current) main.ariaBusy = null;
  if (view.signal.aborted) return;
  fill(main, view.root);
  if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function reload() {
  current.leave();
  navigate();
}

function markSection(url) {
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === url ? "page" : null;
}

function offerThemes() {
  const root = document.documentElement;
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  const button = document.getElementById("theme");
  root.style.colorScheme = localStorage.getItem("stepwell.theme") ?? "";
  button.append(icon("theme"));
  button.addEventListener("click", () => {
    const next = (root.style.colorScheme || system()) === "dark" ? "light" : "dark";
    root.style.colorScheme = next === system() ? "" : next;
    localStorage.setItem("stepwell.theme", root.style.colorScheme);
  });
}

signOut.addEventListener("click", () => {
  token.forget();
  reload();
});
addEventListener("hashchange", navigate);
addEventListener("keydown", (event) => {
  const filter = main.querySelector("input[type=search]");
  if (event.key !== "/" || !filter || event.target.matches("input")) return;
  event.preventDefault();
  filter.focus();
});
setInterval(tick, 500);
offerThemes();
navigate();
