// One file: a version of it, the difference between two, or the list of all.

import { listVersions, ofRun } from "./api.js";
import { downloadButton, loaded } from "./controls.js";
import { loadDiff } from "./diff.js";
import { h, keyed } from "./dom.js";
import { size } from "./format.js";
import { empty, href, problem, segments, select, when } from "./parts.js";
import { batched } from "./place.js";
import { preview } from "./preview.js";

/** `latest` is the version that the tree has, by which the pane knows to look again. */
export function filePane(route, query, latest) {
  const { path } = query;
  return keyed(path, h("div",
    h("h2.mono", path),
    loaded(latest, (signal) => listVersions(route, path, signal), (versions) => describe(route, query, versions), unreadable)));
}

function unreadable(error) {
  const missing = error.code === "artifact.not_found";
  return empty(missing ? "No such file here" : "This file cannot be shown", !missing && problem(error), h("p", "Choose another from the tree."));
}

function describe(route, query, versions) {
  const { path } = query;
  const asked = versions.find(({ version }) => `${version}` === query.version);
  const shown = asked ?? versions[0];
  const isMissing = !!query.version && !asked;
  const mode = query.from ? "diff" : query.show === "versions" ? "versions" : "content";
  const from = isMissing ? Math.min(query.from, shown.version - 1) : query.from;
  const url = (more) => href(`${route}/files`, { path, ...more });
  // The content follows the latest version. A diff always names both, so that its link stays true.
  const pinned = shown === versions[0] ? null : shown.version;
  const urlOf = (version) => url(mode === "diff" ? { from, version } : { version });
  if (mode === "diff" && !query.version) location.replace(urlOf(shown.version));

  const fresh = (description) => keyed(`${mode} ${from} ${query.version}`, description);
  const diff = (signal) => loadDiff(route, { path, fromVersion: from, toVersion: shown.version }, signal, versions);
  const body = {
    content: () => fresh(preview(route, shown, unreadable)),
    diff: () => fresh(loaded(shown.version, diff, (content) => content(), unreadable)),
    versions: () => h("div.versions", batched(`versions ${path}`, versions, (each) => versionRow(each, url), { key: (each) => each.version })),
  };
  const options = versions.map(({ version, deleted }) => [version, `v${version}${deleted ? " (deleted)" : ""}`]);
  return [
    h("header",
      h("p.muted", shown.deleted ? "Deleted " : `${shown.mimeType} · ${size(shown.sizeBytes)}${shown.executable ? " · executable" : ""} · written `,
        h("a", { href: href(ofRun(shown.runId)) }, when(shown.createdAt))),
      !shown.deleted && downloadButton("Download", `${route}/workspace/exports`, { path, version: shown.version }, path.split("/").pop())),
    h("div.toolbar",
      segments("File", [
        ["Content", url({ version: pinned }), mode === "content"],
        ["Diff", url({ from: mode === "diff" ? from : shown.version - 1, version: shown.version }), mode === "diff"],
        [`Versions (${versions.length.toLocaleString()})`, url({ version: pinned, show: "versions" }), mode === "versions"],
      ]),
      h("div.actions",
        mode === "diff" && select("From", [...options, [0, "empty"]], from, (chosen) => (location.hash = url({ from: chosen, version: shown.version }))),
        mode !== "versions" && select(mode === "diff" ? "To" : "Version", options, shown.version, (chosen) => (location.hash = urlOf(chosen))))),
    isMissing && h("p.aside.missing", `It has no version ${query.version} here, so this is the latest, version ${shown.version}.`),
    body[mode](),
  ];
}

const versionRow = ({ version, deleted, sizeBytes, executable, createdAt, runId, stepId }, url) =>
  h("div",
    h("a", { href: url({ version }) }, h("strong", `v${version}`)),
    h("span.number", deleted ? "deleted" : size(sizeBytes)),
    h("a.mono", { href: href(ofRun(runId)) }, stepId),
    h("span.muted", executable && "executable · ", when(createdAt)),
    h("a", { href: url({ version, from: version - 1 }) }, "Diff"));
