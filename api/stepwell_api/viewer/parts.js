// Small pieces that several views share.

import { ofRun, queryString } from "./api.js";
import { now } from "./connection.js";
import { component, h, keyed, redraw } from "./dom.js";
import { ago, between, brief, count, duration, isObject, literal, size } from "./format.js";
import { icon } from "./icons.js";

let tenant;

export const carryTenant = (name) => (tenant = name);

/** Every link keeps the filter by tenant, unless `query` has a `tenant` of its own. */
export const href = (route, query) => `#/${route}${queryString({ tenant, ...query })}`;

export const status = (name) => h("span.status", { "data-state": name }, icon(name), name);

export const when = (time) => h("time", { datetime: time, title: time }, ago(time));

let ticking = null;

function tick() {
  ticking ??= setTimeout(() => {
    ticking = null;
    redraw();
  }, 500);
}

/** A duration, which goes on counting while it has no end. */
export function elapsed(from, to) {
  if (!from) return "–";
  if (!to) tick();
  return h("span.number", duration(between(from, to)));
}

/** The time that is left, which counts down. */
export function remaining(until) {
  const left = Math.max(Date.parse(until) - now(), 0);
  if (left && left < 3_600_000) tick();
  return h("time.number", { datetime: until, title: until }, left < 60_000 ? `${Math.ceil(left / 1000)} s` : duration(left));
}

const tag = (key, text) => keyed(key, h("span.tag", h("span.muted", key), " ", text));

/** The first of the metadata, for a row of a list. */
export function tags(metadata, most) {
  const entries = Object.entries(metadata ?? {});
  return [
    entries.slice(0, most).map(([key, each]) => tag(key, brief(literal(each), 40))),
    entries.length > most && h("span.tag", `+${entries.length - most}`),
  ];
}

/** All of the metadata, of which much is left out until asked for. */
export const allTags = component(() => {
  let most = 12;
  return (metadata) => {
    const entries = Object.entries(metadata);
    return h("span.tags",
      entries.slice(0, most).map(([key, each]) => tag(key, longText(literal(each), 80))),
      entries.length > most && h("button.link", { onclick: () => (most = Infinity) }, `Show ${entries.length - most} more`));
  };
});

export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice);

export const problem = ({ code, message }, most) =>
  h("div.problem", code && h("code", code), h("p", longText(message, most)));

/** The way up to a list, which a thread's token cannot open. */
export const crumb = ({ access }, text, url, ...below) => h("p.crumbs", !access.threadId && h("a", { href: url }, text), below);

/** A thread's stream, the only one that its token has, does not carry the events of children. */
export const childrenNote = ({ access }, refresh) =>
  access.threadId && h("p.muted.children-note", "With a thread's token, what child runs do is not shown live. ",
    h("button.link", { onclick: refresh }, "Refresh"));

export const facts = (pairs) =>
  h("dl.facts", pairs.map((pair) => pair && h("div", h("dt", pair[0]), h("dd", pair[1]))));

export const metadataFact = ({ metadata }) => Object.keys(metadata ?? {}).length > 0 && ["Metadata", allTags(metadata)];

const links = (selector) => (label, list) =>
  h(selector, { "aria-label": label },
    list.map(([text, url, current]) => h("a", { href: url, "aria-current": current && "page" }, text)));

export const tabs = links("nav.tabs");
export const segments = links("nav.segments");

export const select = (label, options, chosen, choose) =>
  h("label.field", label,
    h("select", { name: label, "aria-label": label, onchange: (event) => choose(event.target.value) },
      options.map(([value, text]) => keyed(value, h("option", { value, selected: `${value}` === `${chosen}` }, text)))));

/** A path whose folder gives way before its name does. */
export function pathLabel(path, tag = "span") {
  const cut = path.lastIndexOf("/") + 1;
  return h(`${tag}.path-label`, h("span.folder", path.slice(0, cut)), h("span.name", path.slice(cut)));
}

/** A link to one version of a run's file. Given only a path, it leads to the file as the run has it. */
export function fileChip({ path, version, deleted, mimeType, sizeBytes, executable }, route) {
  return h("a.chip", { href: href(`${route}/files`, { path, version }), title: path },
    icon(mimeType?.startsWith("image/") ? "image" : "file"),
    pathLabel(path, deleted ? "s" : "span"),
    version && h("span.muted", deleted ? "deleted" : `v${version} · ${size(sizeBytes)}${executable ? " · executable" : ""}`));
}

/** Those of a user's message. One that was not in the workspace has no version. */
export function attachmentList(attachments, runId) {
  const missing = ({ path }) => h("span.chip", { title: path }, icon("file"), pathLabel(path), h("span.bad", "missing"));
  return attachments?.length > 0 && h("div.attachments", attachments.map((each) => (each.version ? fileChip(each, ofRun(runId)) : missing(each))));
}

const cutText = component(() => {
  let isWhole = false;
  return (text, most, keepsEnd) => {
    const button = h("button.link", { onclick: () => (isWhole = true) }, `Show all ${count(text.length, "character")}`);
    if (isWhole) return h("span", text);
    return h("span", keepsEnd ? [button, " …", text.slice(-most)] : [text.slice(0, most), "… ", button]);
  };
});

/** Text that is cut short until asked for, since megabytes of it take seconds to lay out. */
export const longText = (text, most = 3000, keepsEnd = false) => (text.length <= most ? text : cutText(text, most, keepsEnd));

/** An object as a table of its fields, so that text in it reads as text, with its line breaks. */
export function value(data) {
  const block = (each) => h("pre", longText(literal(each).length < 60 ? literal(each) : literal(each, 2)));
  const entries = isObject(data) ? Object.entries(data) : [];
  if (!entries.length || entries.length > 50) return h("div.value", block(data ?? null));
  return h("dl.value", entries.map(([key, each]) => [h("dt", key), h("dd", block(each))]));
}
