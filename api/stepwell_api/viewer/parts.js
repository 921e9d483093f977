// Small pieces that several views share.

import { download, queryString } from "./api.js";
import { fill, h } from "./dom.js";
import { ago, between, brief, count, duration, isObject, plain } from "./format.js";
import { icon } from "./icons.js";

export const href = (route, query) => `#/${route}${queryString(query)}`;

export const status = (name) => h("span.status", { "data-state": name }, icon(name), name);

export const when = (time) => h("time", { datetime: time, title: time, "data-ago": true }, ago(time));

/** A duration, which goes on counting while it has no end. */
export const elapsed = (from, to) =>
  from ? h("span.number", { "data-since": !to && from }, duration(between(from, to))) : "–";

export function tick() {
  const set = (element, text) => element.textContent !== text && (element.textContent = text);
  for (const each of document.querySelectorAll("[data-ago]")) set(each, ago(each.dateTime));
  for (const each of document.querySelectorAll("[data-since]")) set(each, duration(between(each.dataset.since)));
}

export const tags = (metadata, most = 3) => {
  const entries = Object.entries(metadata ?? {});
  const tag = ([key, value]) => h("span.tag", h("span.muted", key), " ", brief(value, 40));
  return [entries.slice(0, most).map(tag), entries.length > most && h("span.tag", `+${entries.length - most}`)];
};

export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice);

export const problem = ({ code, message }) =>
  h("div.problem", code && h("code", code), h("p", longText(message)));

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(Boolean).map(([name, ...value]) => h("div", h("dt", name), h("dd", value))));

export const tabs = (label, links) =>
  h("nav.tabs", { "aria-label": label },
    links.map(([text, url, current]) => h("a", { href: url, "aria-current": current && "page" }, text)));

export const segments = (label, links) => Object.assign(tabs(label, links), { className: "segments" });

export const select = (label, options, chosen, choose) =>
  h("label.field", label,
    h("select", { name: label, "aria-label": label, onchange: (event) => choose(event.target.value) },
      options.map(([value, text]) => h("option", { value, selected: `${value}` === `${chosen}` }, text))));

/** Text that is cut short until asked for, since megabytes of it take seconds to lay out. */
export function longText(text, most = 3000) {
  if (text.length <= most) return text;
  const label = `Show all ${count(text.length, "character")}`;
  const whole = h("span", text.slice(0, most), "… ", h("button.link", { onclick: () => fill(whole, text) }, label));
  return whole;
}

/** An object as a table of its fields, so that text in it reads as text, with its line breaks. */
export function value(data) {
  const block = (each) => h("pre", longText(typeof each === "string" ? each : JSON.stringify(each, null, 2)));
  const entries = isObject(data) ? Object.entries(data) : [];
  if (!entries.length || entries.length > 50) return h("div.value", block(data ?? null));
  const field = ([key, each]) => [h("dt", key), h("dd", plain(each).length < 60 ? h("pre", plain(each)) : block(each))];
  return h("dl.value", entries.map(field));
}

let toastTimer;

export function toast(error) {
  const element = document.getElementById("toast");
  fill(element, problem(error));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), 8000);
}

export function action(selector, label, work) {
  const button = h(`button${selector}`, label);
  button.addEventListener("click", async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await work().catch(toast);
    button.ariaBusy = null;
  });
  return button;
}

export const downloadButton = (label, route, query, name) =>
  action("", [icon("download"), label], () => download(route, query, name));
