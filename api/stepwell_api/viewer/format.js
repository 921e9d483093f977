// Numbers, times and values as short text.

import { now } from "./connection.js";

export const count = (n, noun, plural = `${noun}s`) => `${n.toLocaleString()} ${n === 1 ? noun : plural}`;

export const hasTokens = (usage) => usage?.inputTokens + usage?.outputTokens > 0;

/** Such as "1,200 in (800 cached), 45 out". */
export function tokens({ inputTokens, outputTokens, cacheReadTokens }) {
  const cached = cacheReadTokens ? ` (${cacheReadTokens.toLocaleString()} cached)` : "";
  return `${inputTokens.toLocaleString()} in${cached}, ${outputTokens.toLocaleString()} out`;
}

export const clip = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export const between = (from, to) => Math.max(0, (to ? Date.parse(to) : now()) - Date.parse(from));

export function duration(ms) {
  if (ms < 1000) return ms < 1 ? "<1 ms" : `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

const UNITS = ["KiB", "MiB", "GiB", "TiB"];

export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  let [amount, unit] = [bytes / 1024, 0];
  while (amount >= 1023.95 && unit < UNITS.length - 1) [amount, unit] = [amount / 1024, unit + 1];
  return `${amount.toFixed(1)} ${UNITS[unit]}`;
}

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const dateTime = (time) => DATE.format(new Date(time));

export function ago(time) {
  const minutes = Math.floor(between(time) / 60_000);
  if (minutes < 60) return minutes ? `${minutes} min ago` : "just now";
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : dateTime(time);
}

export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);

/** Strings that would pass for another value, or whose ends could not be seen. */
const AMBIGUOUS = /^(|true|false|null|-?\d[\d.eE+-]*|".*"|\[.*\]|\{.*\}|[ \t].*|.*[ \t])$/;

/** A value as JSON, except that a string has quotes only where it needs them. */
export const literal = (value, indent) =>
  typeof value === "string" && !AMBIGUOUS.test(value) ? value : JSON.stringify(value, null, indent);

const oneLine = (text, most) => clip(text, most).replace(/\s*[\r\n]\s*/g, " ");

/** Text, or an object's first fields, on one line. */
export function brief(value, most = 160) {
  if (value === null || value === undefined) return "";
  if (!isObject(value)) return oneLine(typeof value === "string" ? value : literal(value), most);
  const pair = ([key, each]) =>
    `${key}: ${Array.isArray(each) && each.some(isObject) ? count(each.length, "item") : clip(literal(each), 48)}`;
  return oneLine(Object.entries(value).slice(0, 12).map(pair).join(", "), most);
}

/** A result on one line. */
export const briefValue = (value) => brief(typeof value === "string" ? literal(value) : value);

/** Text as a search compares it: whatever its case, and however its accents are encoded. */
export const folded = (text) => text.normalize("NFC").toLowerCase();

export const stepNumber = (stepId) => Number(stepId.slice(stepId.lastIndexOf(":") + 1));
