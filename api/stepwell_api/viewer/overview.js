// The first page: backlog, throughput, failures and usage over time, and the latest runs.

import { get } from "./api.js";
import { now } from "./connection.js";
import { h } from "./dom.js";
import { RUN_CHANGES, USAGE_CHANGES, feed, watch } from "./live.js";
import { href, problem, segments } from "./parts.js";
import { plot } from "./plot.js";
import { latestRuns } from "./runs.js";
import { filteredHeading } from "./tenant.js";

const HOUR = 3_600_000;
const PERIODS = { "1h": ["1 hour", 1], "5h": ["5 hours", 5], "24h": ["24 hours", 24], "7d": ["7 days", 168], "30d": ["30 days", 720], "90d": ["90 days", 2160] };
const WIDTHS = { 60: "minute", 300: "5 minutes", 3600: "hour", 10_800: "3 hours", 86_400: "day" };

export async function overviewView(view) {
  const { query: { tenant }, signal } = view;
  const period = view.query.period || "1h";
  const isKnown = Object.hasOwn(PERIODS, period);
  const latest = latestRuns(view);
  let activity;
  async function refresh(hasNews) {
    const since = new Date(now() - PERIODS[period][1] * HOUR).toISOString();
    [activity] = await Promise.all([get("activity", { since, tenant }, signal), latest.refresh(hasNews)]);
  }
  if (isKnown) {
    await refresh(() => false);
    const ask = watch(view, () => feed([...RUN_CHANGES, ...USAGE_CHANGES, "run.waiting"]), refresh, 2000);
    // The period moves on, though nothing happens.
    const timer = setInterval(() => document.hidden || ask(), 30_000);
    signal.addEventListener("abort", () => clearInterval(timer));
  }
  const link = ([name, [text]]) => [text, href("", { period: name }), name === period];
  view.title("Overview");
  return () => [
    filteredHeading(view, "Overview"),
    h("div.toolbar", segments("Period", Object.entries(PERIODS).map(link))),
    isKnown ? [
      h("div.plots", plots(activity).map((each) => plot(each, activity))),
      h("p.aside", "Children count as runs. Running includes those that sleep or wait. A failure still counts after a resume."),
      h("div.toolbar.subheading", h("h2", "Latest runs"),
        h("p.actions", h("a", { href: href("runs", { status: "failed", children: "shown" }) }, "Failed runs"), h("a", { href: href("runs") }, "All runs"))),
      latest.describe(),
    ] : problem({ message: `There is no period “${period}”. Choose one above.` }),
  ];
}

function plots({ buckets, bucketSeconds }) {
  const each = WIDTHS[bucketSeconds] ?? `${bucketSeconds / 86_400} days`;
  const total = ["In this period", (key) => buckets.reduce((sum, bucket) => sum + bucket[key], 0)];
  return [
    {
      title: "Backlog",
      unit: `unfinished runs, at the end of every ${each}`,
      series: [["queued", "Waiting to start", "warn"], ["running", "Running", "busy"]],
      summary: ["Now", (key) => buckets.at(-1)[key]],
      nothing: "No backlog at any of these times",
    },
    {
      title: "Throughput",
      unit: `runs ended per ${each}`,
      series: [["completed", "Completed", "good"], ["failed", "Failed", "bad"], ["cancelled", "Cancelled", "muted"]],
      summary: total,
      nothing: "No run ended in this period",
    },
    { title: "Failures", unit: `runs failed per ${each}`, series: [["failed", "Failed", "bad"]], summary: total, nothing: "No run failed in this period" },
    {
      title: "Usage",
      unit: `tokens per ${each}`,
      series: [["inputTokens", "Input", "model"], ["outputTokens", "Output", "accent"]],
      summary: total,
      nothing: "No tokens used in this period",
    },
  ];
}
