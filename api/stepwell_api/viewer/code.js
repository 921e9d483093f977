// Text with line numbers.

import { h } from "./dom.js";
import { longText } from "./parts.js";
import { batched } from "./place.js";

/** The bytes as text, or null if they are not UTF-8 text. If `isCut`, half a character at their end is dropped. */
export async function asText(blob, isCut = false) {
  const bytes = await blob.arrayBuffer();
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: isCut });
    return text.includes("\0") ? null : text;
  } catch {
    return null;
  }
}

export const lineText = (text) => longText(text.replace(/\r$/, ""));

/** Gives the function that describes `lines`, each with `kind`, `numbers`, `text` and maybe `describe`. */
export function codeBlock(id, selector, lines) {
  const keys = lineKeys(lines);
  const line = ({ kind = "", numbers, text, describe }) =>
    h(`div.line${kind}`, numbers.map((n) => h("span.gutter", { "data-n": n })), h("span.text", describe?.() ?? lineText(text)));
  return () => h(`div.code${selector}`, batched(id, lines, line, { size: 1000, key: (_, index) => keys[index] }));
}

/**
 * A line goes by its text, so that it keeps its element when a new version adds lines above it.
 * One that is repeated goes by its distance from the last that is not.
 */
function lineKeys(lines) {
  const counts = new Map();
  for (const { text } of lines) counts.set(text, (counts.get(text) ?? 0) + 1);
  let [anchor, distance] = ["", 0];
  return lines.map(({ text }) => {
    if (counts.get(text) === 1) [anchor, distance] = [`:${text}`, 0];
    return `${distance++}${anchor}`;
  });
}

export function numbered(id, text) {
  if (!text) return () => h("p.aside", "This file is empty.");
  return codeBlock(id, "", text.replace(/\n$/, "").split("\n").map((each, index) => ({ numbers: [index + 1], text: each })));
}
