// What the lists of runs, threads and approvals share.

import { h, keyed, redraw } from "./dom.js";
import { href } from "./parts.js";
import { hasSelection } from "./place.js";

export const PAGE = 50;
/** The API does not search for part of an ID, so the viewer sifts this many at a time. */
export const SIFTED_PAGE = 1000;

/**
 * A page of a list that has its newest first. New rows would push the others away, so while
 * somebody is reading it keeps the rows that it has, up to date, and offers the new ones.
 */
export class Listing {
  #latest;
  #shown;
  #element;

  /** An item for which `isInUse` holds keeps the list as it is, wherever the pointer goes. */
  constructor(view, keyOf, isInUse = () => false) {
    Object.assign(this, { view, keyOf, isInUse });
    this.#shown = view.memory.get("listing"); // What was there before the reader left, after Back.
  }

  set(items, nextCursor) {
    this.#latest = { items, nextCursor };
    this.update(items);
  }

  /** The rows on the page that the latest answer no longer has. */
  get leftBehind() {
    return this.#shown ? this.#without(this.#shown.items, this.#latest.items) : [];
  }

  update(items) {
    if (!this.#shown) return;
    const fresh = new Map(items.map((item) => [this.keyOf(item), item]));
    this.#shown.items = this.#shown.items.map((item) => fresh.get(this.keyOf(item)) ?? item);
  }

  /** `columns` maps each column's classes to its heading. */
  describe(columns, row, nothing) {
    const heading = ([classes, text]) => text && h(`th.${classes}`, { scope: "col" }, text);
    const table = (items) =>
      h("div.card", h("table.list", h("thead", h("tr", Object.entries(columns).map(heading))),
        h("tbody", items.map((item) => keyed(this.keyOf(item), row(item))))));
    return this.describeWith(table, nothing);
  }

  describeWith(list, nothing) {
    if (!this.#shown?.items.length || !this.#isBeingRead()) this.#shown = { ...this.#latest };
    this.view.memory.set("listing", this.#shown);
    const { items, nextCursor } = this.#shown;
    const isBehind = this.leftBehind.length + this.#without(this.#latest.items, items).length > 0;
    const catchUp = () => {
      this.#shown = null;
      scrollTo(0, 0);
    };
    return h("div", { onpointerleave: redraw },
      h("div.news", isBehind && h("button.primary", { onclick: catchUp }, "Show the latest")),
      items.length ? h("div", { onmount: (element) => (this.#element = element) }, list(items)) : nothing(nextCursor),
      pager(this.view, nextCursor));
  }

  #isBeingRead() {
    const element = this.#element;
    if (this.#shown.items.some(this.isInUse)) return true;
    return !element || scrollY > 0 || element.parentNode?.matches(":hover, :focus-within") || hasSelection(element);
  }

  #without(items, others) {
    const keys = new Set(others.map(this.keyOf));
    return items.filter((item) => !keys.has(this.keyOf(item)));
  }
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

/** The API's parameter for `key=value`, or null. The value may be in quotes, as a tag shows it. */
export function metadataFilter(text) {
  const [, key, , value] = text?.match(/^\s*(.+?)\s*=\s*("?)(.*?)\2\s*$/) ?? [];
  return key ? { [`metadata.${key}`]: value } : null;
}
