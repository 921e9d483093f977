// The difference between two versions of a file.

import { get, getFile, listVersions } from "./api.js";
import { asText, codeBlock, lineText } from "./code.js";
import { h } from "./dom.js";
import { size } from "./format.js";
import { longText } from "./parts.js";
import { isPicture } from "./picture.js";
import { pictureOf } from "./preview.js";

const LARGEST_DIFF = 2 ** 20; // The server's limit for a side.
const SAMPLE = 2 ** 16; // Bytes that are read to tell text from binary.
const CONTEXT = 200; // Characters kept on each side of a change in a long line.
const UNSEEN = /([\r\u00a0\u00ad\u200b-\u200f\u2028-\u202f\u2060\ufeff])/;
const UNSEEN_NAMES = { "\r": "CR", "\ufeff": "BOM" };

const note = (text) => () => h("p.aside", text);

const modeNote = (isExecutable, isNew) =>
  h("p.aside.mode", isNew ? "It is executable." : isExecutable ? "It became executable." : "It is no longer executable.");

/** Gives the function that describes it. `versions` are the file's, if they are known. */
export async function loadDiff(route, query, signal, versions) {
  versions ??= await listVersions(route, query.path, signal);
  // Null stands for version 0 or a deletion.
  const side = (number) => versions.find(({ version, deleted }) => version === Number(number) && !deleted) ?? null;
  const [before, after] = [side(query.fromVersion), side(query.toVersion)];
  const content = await loadContentDiff(route, query, [before, after], signal);
  const hasNewMode = !!after && after.executable !== !!before?.executable;
  return () => [hasNewMode && modeNote(after.executable, !before), content()];
}

async function loadContentDiff(route, query, sides, signal) {
  const [before, after] = sides;
  if (before && before.contentHash === after?.contentHash) return note(sameContent(before, after));
  try {
    const lines = diffLines((await get(`${route}/workspace/diffs`, query, signal)).diff);
    if (lines.length) return codeBlock(`diff ${query.path}`, ".diff", lines);
    return note(before || after ? `An empty file was ${after ? "added" : "deleted"}.` : "The file exists in neither version.");
  } catch (error) {
    if (error.code !== "artifact.diff_too_large" && error.code !== "artifact.diff_unsupported_media_type") throw error;
    return withoutDiff(route, sides.filter(Boolean), signal);
  }
}

const sameContent = ({ mimeType: before }, { mimeType: after }) =>
  before === after ? "The two versions have the same content." : `Only the media type changed, from ${before} to ${after}.`;

/** Images side by side, or else why there is no diff. */
async function withoutDiff(route, sides, signal) {
  const pictures = sides.filter(({ mimeType }) => isPicture(mimeType));
  if (pictures.length) return () => h("div.pictures", pictures.map((side) => pictureOf(route, side)));
  const sizes = sides.map(({ version, sizeBytes }) => `v${version} has ${size(sizeBytes)}`).join(", and ");
  const sample = async (side) => asText(await getFile(route, side, signal, SAMPLE), side.sizeBytes > SAMPLE);
  if ((await Promise.all(sides.map(sample))).includes(null)) return note(`This file is not UTF-8 text, so it has no diff: ${sizes}.`);
  if (sides.some(({ sizeBytes }) => sizeBytes > LARGEST_DIFF)) return note(`This file is too large to diff: ${sizes}. Download each version to compare them.`);
  const types = [...new Set(sides.map(({ mimeType }) => mimeType))].join(", then ");
  return note(`This file holds text, but was stored as binary (${types}), so it has no diff. Open each version to read it.`);
}

/**
 * For a patch of several files: gives the function that describes one path's part of it. If `isCut`,
 * that gives null for a path that the patch may come to later.
 */
export function patchFiles(id, patch, isCut) {
  // A file's own lines all have a sign in front, or no space in them, and only a line feed ends one.
  const parts = patch.split(/(?<=\n)(?=diff --git |# )/);
  if (isCut && !isBinary(parts.at(-1))) parts.pop();
  const heads = new Map(parts.map((part) => [part.slice(0, part.indexOf("\n")).replace(/^# .*?patch: /, "# "), part]));
  const name = (side, path) => (/[ "]/.test(path) ? `"${side}/${path.replaceAll('"', '\\"')}"` : `${side}/${path}`);
  function build(path) {
    const leftOut = heads.get(`# ${path}`);
    if (leftOut) return note(`This file is ${leftOut.startsWith("# Binary") ? "binary and " : ""}too large for a diff, and is not in the patch.`);
    const part = heads.get(`diff --git ${name("a", path)} ${name("b", path)}`);
    if (!part) return isCut ? () => null : note("Its content is unchanged.");
    const [, isNew, mode] = part.match(/\nnew (file )?mode (\d+)\n/) ?? [];
    const hasNewMode = mode === "100755" || (!!mode && !isNew);
    const content = contentOf(path, part);
    return () => [hasNewMode && modeNote(mode === "100755", isNew), content()];
  }
  function contentOf(path, part) {
    if (isBinary(part)) return note(binaryChange(part));
    const lines = diffLines(part);
    if (lines.length) return codeBlock(`diff ${id} ${path}`, ".diff", lines);
    return note(/\n(new|deleted) file mode /.test(part) ? "This file is empty." : "Its content is unchanged.");
  }
  const built = new Map();
  return (path) => (built.get(path) ?? built.set(path, build(path)).get(path))();
}

const isBinary = (part) => /\nGIT binary patch\nliteral \d+\n/.test(part);

/** The new side comes first, and then the old one. */
function binaryChange(part) {
  const [after, before] = [...part.matchAll(/\nliteral (\d+)\n/g)].map(([, bytes]) => size(Number(bytes)));
  const sizes = part.includes("\ndeleted file mode ") ? before && `It had ${before}.`
    : before && !part.includes("\nnew file mode ") ? `It had ${before}, and now has ${after}.` : `It has ${after}.`;
  return `This file is binary or over 1 MiB, so it has no diff. ${sizes ?? ""}`;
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
