// Requests to the HTTP API. URLs are relative, so the viewer also works under a proxy's prefix.

import { SILENCE, heard, persist, setClock } from "./connection.js";

const TOKEN = "stepwell.token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** Status 0 stands for no answer. */
export class ApiError extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
  }
}

/** Leaves out what is empty, except a value of metadata, which may be. */
export function queryString(query = {}) {
  const given = Object.entries(query).filter(([name, value]) => (value ?? "") !== "" || name.startsWith("metadata."));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** The route of a run, a thread, an approval or a schedule, which is the same under `v1/` and under `#/`. */
export const ofRun = (id) => `runs/${encodeURIComponent(id)}`;
export const ofThread = (id) => `threads/${encodeURIComponent(id)}`;
export const ofApproval = (id) => `approvals/${encodeURIComponent(id)}`;
export const ofSchedule = (id) => `schedules/${encodeURIComponent(id)}`;

/** One try. It gives up on a server that falls silent, before its answer or in the middle of it. */
export async function request(route, query, { method, body, range, signal } = {}) {
  const silence = new AbortController();
  const within = async (promise) => {
    const timer = setTimeout(() => silence.abort(), SILENCE);
    try {
      return await promise;
    } catch {
      signal?.throwIfAborted();
      throw new ApiError(0, { message: "The server does not answer." });
    } finally {
      clearTimeout(timer);
    }
  };
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  if (range) headers.Range = `bytes=${range}`;
  const options = { method, headers, body, cache: "no-store", signal: AbortSignal.any([silence.signal, signal ?? silence.signal]) };
  const sentAt = Date.now();
  const response = await within(fetch(`v1/${route}${queryString(query)}`, options));
  setClock(response.headers.get("date"), sentAt);
  if (!response.ok) {
    const { error } = await within(response.json()).catch(() => ({}));
    throw new ApiError(response.status, error ?? { message: `The server answered ${response.status}.` });
  }
  async function* chunks(reader) {
    for (let chunk; reader && !(chunk = await within(reader.read())).done; heard()) yield chunk.value;
  }
  return { type: response.headers.get("content-type"), chunks: chunks(response.body?.getReader()), close: () => silence.abort() };
}

/** The body, or its first `most` bytes: the rest is not read, even from a route that takes no `Range`. */
async function read(route, query, { most = Infinity, ...options }) {
  const { type, chunks, close } = await request(route, query, options);
  const parts = [];
  let length = 0;
  for await (const chunk of chunks) {
    parts.push(chunk);
    if ((length += chunk.length) <= most) continue;
    close();
    break;
  }
  return new Blob(parts).slice(0, Math.min(length, most), type ?? "");
}

/** These three wait out an outage, so they fail only on a refusal or when `signal` aborts. */
export const getBlob = (route, query, signal, most) => persist(signal, () => read(route, query, { most, signal }));
export const get = async (route, query, signal) => parse(await (await getBlob(route, query, signal)).text());

/** A version's bytes, or its first `most`. */
export function getFile(route, { path, version, sizeBytes }, signal, most = Infinity) {
  const range = sizeBytes > most && `0-${most - 1}`;
  return persist(signal, () => read(`${route}/workspace/exports`, { path, version }, { most, range, signal }));
}

/** Each page of a list that has a `nextCursor`. */
export async function* pages(route, query, signal) {
  let page = {};
  do yield (page = await get(route, { ...query, cursor: page.nextCursor }, signal));
  while (page.nextCursor);
}

/** Those of one file, newest first. */
export async function listVersions(route, path, signal) {
  const found = await Array.fromAsync(pages(`${route}/workspace/versions`, { path, limit: 1000 }, signal));
  return found.flatMap((page) => page.versions).reverse();
}

/** For `catch`: null for what does not exist, or is outside the token's thread. */
export const absent = (error) => (error.status === 404 || error.status === 403 ? null : Promise.reject(error));

/** One try, for a control that must not act long after its click. */
export const getText = async (route) => (await read(route, {}, {})).text();

/** `body` is JSON, as text. */
export const post = (route, body) => read(route, {}, { method: "POST", body });
export const put = (route, body) => read(route, {}, { method: "PUT", body });

/** Keeps the digits of an integer that a JavaScript number would round. */
export function parse(text) {
  if (!JSON.rawJSON || !/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

/** Has the browser follow a link, so that it writes the bytes to disk as they come. */
export async function download(route, query, name) {
  // The page hears nothing of a link that fails, so a refusal has to be found first.
  (await request(route, query)).close();
  const url = `/v1/${route}${queryString(query)}`;
  const link = token.get() ? parse(await (await read("access/link", { url }, {})).text()) : {};
  const href = `v1/${route}${queryString({ ...query, access_token: link.token })}`;
  Object.assign(document.createElement("a"), { href, download: name }).click();
}
