// What the lists of runs and threads share.

import { h } from "./dom.js";
import { href } from "./parts.js";

export const PAGE = 50;

/** `columns` maps each column's classes to its heading. */
export function table(columns, rows) {
  const heading = ([classes, text]) => text && h(`th.${classes}`, { scope: "col" }, text);
  return h("div.card", h("table.list", h("thead", h("tr", Object.entries(columns).map(heading))), h("tbody", rows)));
}

export function pager({ path, query }, nextCursor) {
  const link = (text, cursor) => h("a.button", { href: href(path, { ...query, cursor }) }, text);
  return h("nav.pager", { "aria-label": "Pages" },
    query.cursor && link("← Newest", null), nextCursor && link("Older →", nextCursor));
}

export function filterForm({ path, query }, fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, text]) => [name, text.trim()]);
    location.hash = href(path, { ...query, ...Object.fromEntries(given), cursor: null });
  };
  const input = (field) =>
    field && h("input", { type: "search", "aria-label": field.placeholder, value: query[field.name], ...field });
  return h("form.filters", { onsubmit }, fields.map(input), h("button", "Filter"));
}
