// Line icons on a grid of 16.

import { h } from "./dom.js";

const PATHS = {
  completed: "M3.5 8.5l3 3 6-7",
  failed: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  cancelled: "M4 8h8",
  running: "M8 2.5A5.5 5.5 0 1 1 2.5 8",
  queued: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3l2 1.5",
  waiting: "M6 4v8M10 4v8",
  signal: "M9 2L3.5 9H8l-1 5 5.5-7H8z",
  approval: "M8 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M3 13.5c.5-2.5 2.5-3.5 5-3.5s4.5 1 5 3.5",
  children: "M4 2.5v7a2 2 0 0 0 2 2h6.5M4 6h8.5",
  workflow: "M2.5 2.5h4v4h-4zM9.5 9.5h4v4h-4zM4.5 6.5v3a2 2 0 0 0 2 2h3",
  script: "M3 4h10M3 8h10M3 12h6",
  open: "M6 4l4 4-4 4",
  retry: "M13 8a5 5 0 1 1-1.7-3.75M12 1.8v2.9H9",
  model: "M8 2l1.6 4.4L14 8l-4.4 1.6L8 14 6.4 9.6 2 8l4.4-1.6z",
  compaction: "M3 8h10M8 1.5v4M6 3.7l2 2 2-2M8 14.5v-4M6 12.3l2-2 2 2",
  message: "M2.5 3.5h11v7.5H8l-3 2.5V11H2.5z",
  file: "M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5",
  image: "M2.5 3h11v10h-11zM2.5 11l3.5-3.5 3 3 2-1.5 2.5 2M10.5 5.8v.1",
  folder: "M2 3.5h4l1.5 1.8H14v7.2H2z",
  download: "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M3 13.5h10",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
};
const LIKE = { approved: "completed", rejected: "failed", expired: "queued", sleep: "queued", pending: "approval", limit: "queued", thread: "queued" };

export const icon = (name) =>
  h(`svg.icon.icon-${name}`, { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[LIKE[name] ?? name] }));
