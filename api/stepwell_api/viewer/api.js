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

/** The route of a run, a thread or an approval, which is the same under `v1/` and under `#/`. */
export const ofRun = (id) => `runs/${encodeURIComponent(id)}`;
export const ofThread = (id) => `threads/${encodeURIComponent(id)}`;
export const ofApproval = (id) => `approvals/${encodeURIComponent(id)}`;

/** One try. It gives up on a server that falls silent, before its answer or in the middle of it. */
export async function request(route, query, { method, body, signal } = {}) {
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
  return { type: response.headers.get("content-type"), chunks: chunks(response.body?.getReader()) };
}

async function whole(route, query, options) {
  const { type, chunks } = await request(route, query, options);
  return new Blob(await Array.fromAsync(chunks), { type });
}

/** These two wait out an outage, so they fail only on a refusal or when `signal` aborts. */
export const getBlob = (route, query, signal) => persist(signal, () => whole(route, query, { signal }));
export const get = async (route, query, signal) => parse(await (await getBlob(route, query, signal)).text());

/** Each page of a list that has a `nextCursor`. */
export async function* pages(route, query, signal) {
  let page = {};
  do yield (page = await get(route, { ...query, cursor: page.nextCursor }, signal));
  while (page.nextCursor);
}

/** For `catch`: null for what does not exist, or is outside the token's thread. */
export const absent = (error) => (error.status === 404 || error.status === 403 ? null : Promise.reject(error));

/** `body` is JSON, as text. */
export const post = (route, body) => whole(route, {}, { method: "POST", body });

/** Keeps the digits of an integer that a JavaScript number would round. */
export function parse(text) {
  if (!JSON.rawJSON || !/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

/** Typed as plain bytes, a blob cannot be opened as a document on this origin. */
export async function download(route, query, name) {
  const href = URL.createObjectURL(new Blob([await whole(route, query)], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
