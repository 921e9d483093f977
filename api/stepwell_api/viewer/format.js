// Numbers, times and values as short text.

export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

export const clip = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

export const between = (from, to) => Math.max(0, (to ? Date.parse(to) : Date.now()) - Date.parse(from));

export function duration(ms) {
  if (ms < 1000) return ms < 1 ? "<1 ms" : `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function ago(time) {
  const minutes = Math.floor(between(time) / 60_000);
  if (minutes < 60) return minutes ? `${minutes} min ago` : "just now";
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : DATE.format(new Date(time));
}

export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);

export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** A value on one line. */
export function brief(value, most = 160) {
  if (value === null || value === undefined) return "";
  if (!isObject(value)) return clip(plain(value), most);
  const pair = ([key, each]) =>
    `${key}: ${Array.isArray(each) && each.some(isObject) ? count(each.length, "item") : clip(plain(each), 48)}`;
  return clip(Object.entries(value).slice(0, 12).map(pair).join(", "), most);
}
