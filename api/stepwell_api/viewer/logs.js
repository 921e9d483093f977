// What a step's attempts logged, and the exceptions that ended them.

import { absent, get } from "./api.js";
import { loaded } from "./controls.js";
import { h } from "./dom.js";
import { longText } from "./parts.js";
import { batched, disclosure } from "./place.js";

const TIME = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3, hourCycle: "h23" });

/** It takes up no room unless `describe` gives something. */
function withLogs(route, stepId, revision, describe) {
  const load = async (signal) => (await get(`${route}/logs`, { stepId }, signal).catch(absent))?.logs ?? [];
  return h("div.logs", loaded(`${stepId} ${revision}`, load, describe));
}

/** An attempt's logs are stored as it ends, which is when `revision` has to change. */
export const stepLogs = (route, stepId, revision) =>
  withLogs(route, stepId, revision, (logs) =>
    h("div.parts", batched(`logs ${stepId}`, logs, attemptLog, { size: 10, key: ({ attempt }) => attempt })));

/** For a failed run's heading. */
export const lastTraceback = (route, { error: { stepId }, endedAt }) =>
  withLogs(route, stepId, endedAt, (logs) => {
    const { traceback, attempt } = logs.at(-1) ?? {};
    return traceback && disclosure("traceback", "", `Traceback of attempt ${attempt}`, () => tracebackText(traceback));
  });

/** It opens at its end, where the exception is. */
const tracebackText = (text) =>
  h("pre.value.traceback", { tabindex: 0, onmount: (element) => (element.scrollTop = element.scrollHeight) }, text);

const attemptLog = ({ stepId, attempt, records, traceback, truncated }) =>
  h("section", h("h3", `Logs of attempt ${attempt}`),
    records.length > 0 && h("div.value.records", { tabindex: 0 }, batched(`records ${stepId} ${attempt}`, records, record, { size: 200 })),
    traceback && tracebackText(traceback),
    truncated && h("p.muted", "This attempt logged more than is kept, so some of it is missing."));

const record = ({ timestamp, level, logger, message }) =>
  h("p", { "data-level": level },
    h("time.muted", { datetime: timestamp, title: timestamp }, TIME.format(Date.parse(timestamp))), " ",
    h("strong", level), " ", h("span.muted", logger), " ", h("span", longText(message)));
