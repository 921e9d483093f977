// Requests to the HTTP API. URLs are relative, so the viewer also works under a proxy's prefix.

const TOKEN = "stepwell.token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

export class ApiError extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export function queryString(query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** The route of a run or a thread, which is the same under `v1/` and under `#/`. */
export const ofRun = (id) => `runs/${encodeURIComponent(id)}`;
export const ofThread = (id) => `threads/${encodeURIComponent(id)}`;

export async function request(route, query, options = {}) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const url = `v1/${route}${queryString(query)}`;
  const response = await fetch(url, { headers, cache: "no-store", ...options }).catch((error) => {
    if (options.signal?.aborted) throw error;
    throw new ApiError(0, { message: "The server does not answer. Check that Stepwell is running." });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  const fallback = { message: `The server answered ${response.status}. Try again in a moment.` };
  throw new ApiError(response.status, body.error ?? fallback);
}

export const get = async (route, query, signal) =>
  parse(await (await request(route, query, { signal })).text());

export const post = (route) => request(route, {}, { method: "POST" });

/** Keeps the digits of an integer that a JavaScript number would round. */
export function parse(text) {
  if (!JSON.rawJSON || !/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

/** Typed as plain bytes, a blob cannot be opened as a document on this origin. */
export async function download(route, query, name) {
  const blob = new Blob([await (await request(route, query)).blob()], { type: "application/octet-stream" });
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
