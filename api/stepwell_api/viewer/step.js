// One step of a timeline.

import { ofApproval, ofRun } from "./api.js";
import { verdict } from "./approval.js";
import { childLabel, childName } from "./child-label.js";
import { h } from "./dom.js";
import { brief, briefValue, count, hasTokens, tokens } from "./format.js";
import { icon } from "./icons.js";
import { replyText } from "./live-text.js";
import { elapsed, fileChip, href, longText, problem, value } from "./parts.js";
import { batched, disclosure } from "./place.js";

/** `track` is the style that places the step in the run's time, and `logs` describes its logs. */
export function stepRow(step, route, track, logs) {
  const isModel = step.type === "model" || step.type === "compaction";
  const retries = step.setbacks.length;
  const { title, symbol: own, about } = LOOKS[step.type]?.(step) ?? {};
  const asked = step.approvals.at(-1)?.status;
  const summary = [
    h("span.ordinal", `${step.number ?? ""}`),
    title ? h("strong", title) : h("strong.mono", step.name),
    asked && h("span.asked", { "data-state": asked === "pending" ? "waiting" : asked }, asked === "pending" ? "needs approval" : asked),
    retries > 0 && h("span.retries", icon("retry"), `${retries} ${retries === 1 ? "retry" : "retries"}`),
    h("span.brief", step.error ? h("span.bad", brief(step.error.message)) : about ?? gist(step)),
    cost(step.compaction ?? step.response),
    h("span.track", step.startedAt && h("span", { style: track })),
    h("span.took", step.state === "queued" ? "waiting" : step.startedAt && elapsed(step.startedAt, step.endedAt)),
  ];
  const symbol = (["completed", "waiting"].includes(step.state) && own) || step.state;
  return h("div.step", { "data-state": step.state, "data-model": isModel, "data-number": step.number },
    h("span.marker", { role: "img", "aria-label": step.state }, icon(symbol)),
    h("div", disclosure(`step ${step.place}`, "", summary, () => body(step, route, logs)), step.files.length > 0 && fileList(step, route)));
}

const cost = (spent) =>
  spent && h("span.cost", h("span.mono", { title: spent.model }, spent.model), hasTokens(spent.usage) && h("span.number", tokens(spent.usage)));

const howMany = ({ childIds }) => count(childIds.length, "child", "children");

/** For each kind of row that is not named after its tool. */
const LOOKS = {
  model: ({ agent, draft }) => ({ title: agent ? ["Model of ", h("span.mono", agent)] : "Model", symbol: "model", about: draft && "Writing…" }),
  compaction: ({ compaction: { tokensBefore, tokensAfter } }) => ({
    title: "Conversation shortened",
    symbol: "compaction",
    about: `from about ${tokensBefore.toLocaleString()} tokens to ${tokensAfter.toLocaleString()}`,
  }),
  body: () => ({ title: "Workflow" }),
  signal: ({ name, result }) => ({ title: ["Signal ", h("span.mono", name)], symbol: "signal", about: briefValue(result) }),
  question: ({ approvals }) => ({ title: "Approval", symbol: "approval", about: brief(approvals[0].question) }),
  "child.started": (step) => ({ title: `Started ${howMany(step)}`, symbol: "children", about: childName(step.childIds[0]) }),
  "child.merged": (step) => ({ title: `Merged ${howMany(step)}`, symbol: "children", about: count(step.files.length, "file change") }),
  wait({ state, waitingFor: { type, name, until } }) {
    const [sleeps, waits] = state === "waiting" ? ["Sleeping", "Waiting"] : ["Slept", "Waited"];
    const title = type === "sleep" ? sleeps : [`${waits} for `, name ? ["the signal ", h("span.mono", name)] : type === "limit" ? "a limit" : type];
    return { title, symbol: type, about: until ? `until ${new Date(until).toLocaleString()}${name ? " at most" : ""}` : "" };
  },
};

function gist({ type, response, arguments: given, inputs: { files, paths, runId, beforeRunId } }) {
  if (type === "model") {
    const names = response?.toolCalls.map((call) => call.toolName).join(", ");
    return brief(response?.content) || brief(names && `Calls ${names}`);
  }
  if (!type.startsWith("artifact.")) return brief(given);
  const named = (files ?? paths ?? []).slice(0, 20).map((each) => each.path ?? each);
  return brief([runId && `as of ${runId}`, beforeRunId && `before ${beforeRunId}`, ...named].filter(Boolean).join(", "));
}

function body(step, route, logs) {
  const { place, arguments: given, inputs, result, error, response, draft, wasWatched, compaction, setbacks, approvals, childIds, state, type } = step;
  const part = (title, content) => h("section", h("h3", title), content);
  const setback = ({ label, error: cause }) => part(label, problem(cause));
  const approval = (each) =>
    part(h("a", { href: href(ofApproval(each.id)) }, "Approval"), h("div.parts",
      h("p.prose", longText(each.question)),
      each.status === "pending" ? h("p", h("a.button", { href: href(ofApproval(each.id)) }, "Open the request")) : verdict(each),
      each.arguments && part("Approved with these arguments instead", value(each.arguments))));
  const parts = [
    type === "tool.call" && part("Arguments", value(given ?? {})),
    type.startsWith("artifact.") && part("Inputs", inputList(place, inputs)),
    approvals.map(approval),
    childIds && part(h("a", { href: href(`${route}/children`) }, "Children"),
      h("div.value", batched(`children ${place}`, childIds, (id) => childLabel(id), { size: 10 }))),
    setbacks.length > 0 && h("div.parts", batched(`setbacks ${place}`, setbacks, setback, { size: 20 })),
    (draft || !!response?.content) &&
      part(draft ? "Reply so far" : error || compaction ? "Reply, not used" : "Reply", replyText({ draft, content: response?.content, wasWatched })),
    response?.toolCalls.map((call) => part(["Calls ", h("code", call.toolName)], value(call.arguments))),
    response?.usage && part("Tokens", h("p", usageInFull(response))),
    compaction && h("p.prose", whatWasShortened(compaction)),
    hasTokens(compaction?.usage) && part("Tokens for the summary", h("p", usageInFull(compaction))),
    error && part("Error", problem(error)),
    result !== undefined && part(type === "signal" ? "Payload" : "Result", value(result)),
  ];
  const nothing = state === "pending" ? "This step has not run." : "This step has no arguments or result to show.";
  return h("div.parts", parts, !parts.flat().some(Boolean) && h("p.muted", nothing), logs());
}

function whatWasShortened({ summarisedMessages, cutResults }) {
  return [
    "The conversation had grown too long for the model. ",
    summarisedMessages > 0 && `It now gets a summary in place of ${count(summarisedMessages, "earlier message")}. `,
    cutResults > 0 && `It now gets only the start of ${count(cutResults, "tool result")}. `,
    "Nothing was deleted from the record.",
  ];
}

function usageInFull({ model, usage }) {
  const written = usage.cacheWriteTokens > 0 && `, ${usage.cacheWriteTokens.toLocaleString()} written to the cache`;
  return [model && [h("code", model), ": "], tokens(usage), written];
}

/** What an `artifact.*` step was asked to do. A file's content is left to its version. */
function inputList(place, { files, paths, ...others }) {
  const given = (fields) => Object.entries(fields).filter(([, each]) => each !== null);
  const setting = ([name, each]) =>
    h("p", `${name}: `, /runId$/i.test(name) ? h("a", { href: href(ofRun(each)) }, each) : `${each}`);
  const file = ({ path, content, contentOmitted, ...more }) => h("p", path, given(more).map(([name, each]) => h("span.muted", `  ${name}: ${each}`)));
  return h("div.value.inputs", given(others).map(setting),
    batched(`inputs ${place}`, files ?? paths?.map((path) => ({ path })) ?? [], file));
}

const fileList = ({ place, files, childIds }, route) =>
  h("div.written", batched(`written ${place}`, files, (file) => fileChip(file, route), { size: files.length > 100 && !childIds ? 24 : 8 }));
