// One file: a version of it, the difference between two, or the list of all.

import { get, ofRun, request } from "./api.js";
import { diff, numbered } from "./code.js";
import { batched, h } from "./dom.js";
import { size } from "./format.js";
import { picture } from "./picture.js";
import { downloadButton, empty, href, segments, select, when } from "./parts.js";

export async function filePane(route, query, signal) {
  const { path } = query;
  const versions = await listVersions(route, path, signal);
  const shown = query.version ? versions.find(({ version }) => `${version}` === query.version) : versions[0];
  if (!shown) throw new Error(`It has no version ${query.version} here. The latest is ${versions[0].version}.`);
  const url = (more) => href(`${route}/files`, { path, version: query.version, ...more });
  const mode = query.from ? "diff" : query.show === "versions" ? "versions" : "content";
  const body = {
    content: () => content(route, shown, signal),
    diff: () => diff(route, { path, fromVersion: query.from, toVersion: shown.version }, signal),
    versions: () => batched(h("div.versions"), versions, (each) => versionRow(each, url)),
  };
  const options = versions.map(({ version, deleted }) => [version, `v${version}${deleted ? " (deleted)" : ""}`]);
  const choose = (key) => (chosen) => (location.hash = url({ from: query.from, [key]: chosen }));
  return [
    h("header",
      h("div", h("h2.mono", path),
        h("p.muted", shown.deleted ? "Deleted " : `${shown.mimeType} · ${size(shown.sizeBytes)} · written `,
          h("a", { href: href(ofRun(shown.runId)) }, when(shown.createdAt)))),
      !shown.deleted && downloadButton("Download", `${route}/workspace/exports`, { path, version: shown.version }, path.split("/").pop())),
    h("div.toolbar",
      segments("File", [
        ["Content", url(), mode === "content"],
        ["Diff", url({ from: shown.version - 1 }), mode === "diff"],
        [`Versions (${versions.length.toLocaleString()})`, url({ show: "versions" }), mode === "versions"],
      ]),
      h("div.actions",
        mode === "diff" && select("From", [...options, [0, "empty"]], query.from, choose("from")),
        mode !== "versions" && select(mode === "diff" ? "To" : "Version", options, shown.version, choose("version")))),
    await body[mode](),
  ];
}

/** Newest first. */
async function listVersions(route, path, signal) {
  const versions = [];
  let cursor;
  do {
    const page = await get(`${route}/workspace/versions`, { path, cursor, limit: 1000 }, signal);
    versions.push(...page.versions);
    cursor = page.nextCursor;
  } while (cursor);
  return versions.reverse();
}

async function content(route, { path, version, deleted, mimeType }, signal) {
  if (deleted) return empty("Deleted in this version", h("p", "Choose an earlier version to see what it held."));
  const bytes = await (await request(`${route}/workspace/exports`, { path, version }, { signal })).arrayBuffer();
  const [image, text] = [await picture(bytes, mimeType, path), asText(bytes)];
  if (!image && text === null) return empty("No preview", h("p", "This file is binary. Download it to open it."));
  return [image, text !== null && numbered(text)];
}

function asText(bytes) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    return text.includes("\0") ? null : text;
  } catch {
    return null;
  }
}

const versionRow = ({ version, deleted, sizeBytes, createdAt, runId, stepId }, url) =>
  h("div",
    h("a", { href: url({ version }) }, h("strong", `v${version}`)),
    h("span.number", deleted ? "deleted" : size(sizeBytes)),
    h("a.mono", { href: href(ofRun(runId)) }, stepId),
    h("span.muted", when(createdAt)),
    h("a", { href: url({ version, from: version - 1 }) }, "Diff"));
