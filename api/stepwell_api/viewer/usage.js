// The tokens that each model has used, over a period.

import { get } from "./api.js";
import { now } from "./connection.js";
import { h, keyed } from "./dom.js";
import { USAGE_CHANGES, feed, watch } from "./live.js";
import { empty, href, problem, segments } from "./parts.js";
import { filteredHeading } from "./tenant.js";

const COLUMNS = {
  requests: "Requests",
  inputTokens: "Input",
  cacheReadTokens: "Cache reads",
  cacheWriteTokens: "Cache writes",
  outputTokens: "Output",
};
const daysAgo = (today, days) => new Date(today.getFullYear(), today.getMonth(), today.getDate() - days);
const monthsAgo = (today, months) => new Date(today.getFullYear(), today.getMonth() - months);

/** Each has its name, and gives its `since` and `until`. */
const PERIODS = {
  today: ["Today", (today) => [daysAgo(today, 0)]],
  "7d": ["7 days", (today) => [daysAgo(today, 6)]],
  "30d": ["30 days", (today) => [daysAgo(today, 29)]],
  month: ["This month", (today) => [monthsAgo(today, 0)]],
  "last-month": ["Last month", (today) => [monthsAgo(today, 1), monthsAgo(today, 0)]],
  all: ["All time", () => []],
};

/** The local midnight at which that date begins. It is invalid for a day that the month lacks. */
function midnight(date) {
  const start = new Date(/^\d{4}-\d\d-\d\d$/.test(date) ? `${date}T00:00` : NaN);
  return start.getDate() === Number(date.slice(-2)) ? start : new Date(NaN);
}

/** Gives `since` and `until`, or else a `fault`. */
function bounds(period, { from, to }) {
  if (period && !Object.hasOwn(PERIODS, period)) return { fault: `There is no period “${period}”. Choose one above.` };
  const [since, until] = period ? PERIODS[period][1](new Date(now())) : [from && midnight(from), to && daysAgo(midnight(to), -1)];
  if ([since, until].some((time) => time && isNaN(time))) return { fault: "Give each date as a day, such as 2026-01-31." };
  if (since && until && since >= until) return { fault: "The period ends before it begins." };
  return { since: since ? since.toISOString() : null, until: until ? until.toISOString() : null };
}

export async function usageView(view) {
  const { query } = view;
  const period = query.from || query.to ? null : query.period || "30d";
  const { fault } = bounds(period, query);
  let usage;
  if (!fault) {
    const refresh = async () => ({ usage } = await get("usage", { ...bounds(period, query), tenant: query.tenant }, view.signal));
    await refresh();
    watch(view, () => feed(USAGE_CHANGES), refresh, 2000);
  }
  const link = ([name, [text]]) => [text, href("usage", { period: name }), name === period];
  view.title("Usage");
  return () => [
    filteredHeading(view, "Usage"),
    h("div.toolbar", segments("Period", Object.entries(PERIODS).map(link)), dates(query)),
    fault ? problem({ message: fault })
      : usage.length ? table(usage)
      : empty("No tokens used in this period", h("p", "They are counted here as models reply.")),
  ];
}

function dates(query) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = href("usage", Object.fromEntries(new FormData(event.target)));
  };
  const field = (label, name) => h("label.field", label, h("input", { type: "date", name, max: "9998-12-31", value: query[name] }));
  return h("form.filters.dates", { onsubmit }, field("From", "from"), field("To", "to"), h("button", "Show"));
}

function table(usage) {
  const hasTenants = usage.some((each) => each.tenant);
  const figures = (amount) =>
    Object.entries(COLUMNS).map(([key, label]) => h("td.end.number", { "data-label": label }, amount(key).toLocaleString()));
  const row = (each) =>
    keyed(JSON.stringify([each.tenant, each.model]),
      h("tr", h("td.model.mono", each.model || "unnamed"), hasTenants && h("td", { "data-label": "Tenant" }, each.tenant ?? "–"),
        figures((key) => each[key])));
  return [
    h("div.card", h("table.list.usage",
      h("thead", h("tr", h("th", { scope: "col" }, "Model"), hasTenants && h("th", { scope: "col" }, "Tenant"),
        Object.values(COLUMNS).map((label) => h("th.end", { scope: "col" }, label)))),
      h("tbody", usage.map(row),
        usage.length > 1 && h("tr.total", h("td.model", { colspan: hasTenants ? 2 : 1 }, "Total"),
          figures((key) => usage.reduce((sum, each) => sum + each[key], 0)))))),
    h("p.aside", "Figures are tokens, as the providers counted them. Input includes cache reads and writes."),
  ];
}
