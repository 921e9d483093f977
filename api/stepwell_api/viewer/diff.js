// The difference between two versions of a file.

import { absent, get, getBlob } from "./api.js";
import { asText, codeBlock, lineText } from "./code.js";
import { h } from "./dom.js";
import { longText } from "./parts.js";
import { loadPicture } from "./picture.js";

const CONTEXT = 200; // Characters kept on each side of a change in a long line.
const UNSEEN = /([\r\u00a0\u00ad\u200b-\u200f\u2028-\u202f\u2060\ufeff])/;
const UNSEEN_NAMES = { "\r": "CR", "\ufeff": "BOM" };

const note = (text) => () => h("p.aside", text);

/** Gives the function that describes it. */
export async function loadDiff(route, query, signal) {
  try {
    const lines = diffLines((await get(`${route}/workspace/diffs`, query, signal)).diff);
    if (lines.length) return codeBlock(`diff ${query.path}`, ".diff", lines);
    return note(sameText(await loadSides(route, query, signal)));
  } catch (error) {
    if (error.code === "artifact.diff_too_large") return note("This file is too large to diff. Download both versions to compare them.");
    if (error.code !== "artifact.diff_unsupported_media_type") throw error;
    return withoutDiff((await loadSides(route, query, signal)).filter(Boolean), query.path);
  }
}

/** For a patch of several files: gives the function that describes one path's part of it. */
export function patchFiles(id, patch) {
  // A file's own lines all have a sign in front, and only a line feed ends one.
  const parts = patch.split(/(?<=\n)(?=diff --git |# )/);
  const heads = new Map(parts.map((part) => [part.slice(0, part.indexOf("\n")).replace(/^# .*?patch: /, "# "), part]));
  const name = (side, path) => (/[ "]/.test(path) ? `"${side}/${path.replaceAll('"', '\\"')}"` : `${side}/${path}`);
  function build(path) {
    const leftOut = heads.get(`# ${path}`);
    if (leftOut) return note(leftOut.startsWith("# Binary") ? "This file is binary, so it has no diff." : "This file is too large to diff.");
    const part = heads.get(`diff --git ${name("a", path)} ${name("b", path)}`);
    if (!part) return note("Its text is unchanged.");
    const lines = diffLines(part);
    return lines.length ? codeBlock(`diff ${id} ${path}`, ".diff", lines) : note("This file is empty.");
  }
  const built = new Map();
  return (path) => (built.get(path) ?? built.set(path, build(path)).get(path))();
}

/** Null stands for version 0 or a deletion. */
function loadSides(route, { path, fromVersion, toVersion }, signal) {
  const side = async (version) => ({ version, blob: await getBlob(`${route}/workspace/exports`, { path, version }, signal) });
  return Promise.all([fromVersion, toVersion].map((version) => (Number(version) ? side(version).catch(absent) : null)));
}

function sameText([before, after]) {
  if (!before && !after) return "The file exists in neither version.";
  if (!before || !after) return `An empty file was ${after ? "added" : "deleted"}.`;
  if (before.blob.type === after.blob.type) return "The two versions have the same text.";
  return `Only the media type changed, from ${before.blob.type} to ${after.blob.type}.`;
}

/** Images side by side, or else why there is no diff. */
async function withoutDiff(sides, path) {
  const pictures = await Promise.all(sides.map(({ version, blob }) => loadPicture(blob, path, `v${version}`)));
  if (pictures.some(Boolean)) return () => h("div.pictures", pictures.map((describe) => describe?.()));
  const texts = await Promise.all(sides.map(({ blob }) => asText(blob)));
  if (texts.includes(null)) return note("This file is not UTF-8 text, so it has no diff.");
  const types = [...new Set(sides.map(({ blob }) => blob.type))].join(", then ");
  return note(`This file holds text, but was stored as binary (${types}), so it has no diff. Open each version to read it.`);
}

function diffLines(patch) {
  const lines = [];
  let before, after;
  let [removed, added] = [[], []];
  const endBlock = () => {
    markBlock(removed, added);
    [removed, added] = [[], []];
  };
  for (const raw of patch.split("\n")) {
    const hunk = raw.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    if (before === undefined || !raw) continue;
    const [sign, text] = [raw[0], raw.slice(1)];
    if (sign === "+") added.push(lines[lines.length] = { kind: ".added", numbers: [null, after++], text });
    else if (sign === "-") removed.push(lines[lines.length] = { kind: ".removed", numbers: [before++, null], text });
    else if (sign === " ") lines.push({ numbers: [before++, after++], text });
    else lines.push({ kind: ".hunk", numbers: [null, null], text: raw });
    if (sign === " " || hunk) endBlock();
  }
  endBlock();
  return lines;
}

/** Marks, in each line that replaces another, the part that differs. */
function markBlock(removed, added) {
  const isEven = removed.length === added.length;
  let next = 0;
  for (const old of removed) {
    const candidates = added.slice(next, next + (isEven ? 1 : 20)).map((line, skipped) => ({ line, skipped, ...shared(old.text, line.text) }));
    const best = candidates.reduce((a, b) => (b.start + b.end > a.start + a.end ? b : a), candidates[0]);
    const isEdit = best && (best.start > CONTEXT || 3 * (best.start + best.end) >= Math.min(old.text.length, best.line.text.length));
    if (isEdit) for (const line of [old, best.line]) line.describe = () => marked(line.text, best);
    if (isEdit || isEven) next += best.skipped + 1;
  }
}

/** How many code units two texts share at their start and at their end, never half a character. */
function shared(a, b) {
  const most = Math.min(a.length, b.length);
  let [start, end] = [0, 0];
  while (start < most && a[start] === b[start]) start++;
  if (/[\ud800-\udbff]/.test(a[start - 1] ?? "")) start--;
  while (end < most - start && a.at(-1 - end) === b.at(-1 - end)) end++;
  if (end && /[\udc00-\udfff]/.test(a.at(-end))) end--;
  return { start, end };
}

function marked(text, { start, end }) {
  const changed = text.slice(start, text.length - end);
  const name = (character) => UNSEEN_NAMES[character] ?? `U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  const piece = (each, n) => (n % 2 ? h("span.unseen", name(each)) : longText(each));
  const [head, tail] = [text.slice(0, start), text.slice(text.length - end)];
  const isLong = text.length > 5 * CONTEXT;
  return [
    isLong ? longText(head, CONTEXT, true) : head,
    !!changed && h("mark", changed.split(UNSEEN).map(piece)),
    isLong ? longText(tail, CONTEXT) : lineText(tail),
  ];
}
